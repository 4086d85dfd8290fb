"""Writes a trace of the tensor storages that PyTorch allocates and frees.

Importing this module does not import PyTorch. It is one file so that it can be shipped as text.
"""

from __future__ import annotations

import collections
import contextlib
import errno
import functools
import gc
import itertools
import os
import re
import stat
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

__all__ = ["Recorder", "record"]

_PAGE_BYTES = 4096
_UNITS = {"bytes": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_FAILED_REQUEST = re.compile(
    r"(?:tried to allocate|invalid buffer size:) (\d+(?:\.\d+)?) (bytes|[kmg](?=i?b))", re.I
)
_SPARSE_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_bsr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
    "torch.sparse_bsc": ("ccol_indices", "row_indices", "values"),
}


@contextlib.contextmanager
def record(path: str | os.PathLike[str], device: str | None = None) -> Iterator[Recorder]:
    """Records the block's tensors on `device` (MPS if there is one, else the CPU) to `path`.

    Tensors that already exist count as allocated at the start. What the trace lacks is reported
    as a `RuntimeWarning`.
    """
    recorder = Recorder(path, device)
    try:
        recorder.start()
        recorder.open()
        recorder.note_existing()
        yield recorder
    finally:
        recorder.stop()
    for problem in recorder.problems():
        warnings.warn(problem, RuntimeWarning, stacklevel=3)


class _TraceFile:
    """Unbuffered rows, so that the file is a whole trace however the process ends."""

    def __init__(self, path: str) -> None:
        # What is at the path stays until there is a header to put in its place.
        path = os.path.realpath(path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        draft = os.path.join(os.path.dirname(path), f".allocconf-{os.urandom(6).hex()}")
        try:
            with open(draft, "xb") as file:
                self._size = file.write(b"op,id,bytes\n")
            with contextlib.suppress(OSError):
                os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode))
            os.replace(draft, path)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft)
        self._descriptor = os.open(path, os.O_WRONLY | getattr(os, "O_BINARY", 0))
        os.lseek(self._descriptor, 0, os.SEEK_END)

    def write(self, row: bytes) -> None:
        if self._size % _PAGE_BYTES + len(row) > _PAGE_BYTES and hasattr(os, "pwrite"):
            # SIGKILL can cut a write where a page ends, so this row is a comment until it is whole.
            self._size = os.lseek(self._descriptor, 0, os.SEEK_CUR)
            self._append(b"#" + row[1:])
            os.pwrite(self._descriptor, row[:1], self._size)
        else:
            self._append(row)
        self._size += len(row)

    def _append(self, row: bytes) -> None:
        written = 0
        try:
            while written < len(row):
                written += os.write(self._descriptor, row[written:])
        except OSError:
            os.ftruncate(self._descriptor, os.lseek(self._descriptor, -written, os.SEEK_CUR))
            raise

    def close(self) -> None:
        os.close(self._descriptor)


class _Storage(weakref.ref[Any]):
    """A storage that has been seen. `row_id` is set while the trace holds it as live."""

    key = 0
    size = 0
    row_id: int | None = None


class Recorder:
    """Records one device, from `start` to `stop`, in this thread and those started meanwhile.

    The file is made at the first allocation, unless `may_write` then says no.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str | None = None,
        may_write: Callable[[], bool] = lambda: True,
    ) -> None:
        import torch

        # A finalizer only tells of a release if a storage's object lasts as long as its memory.
        self._probe = torch.empty(0, device="cpu")
        if weakref.ref(self._probe.untyped_storage())() is None:
            raise RuntimeError(f"PyTorch {torch.__version__} is too old; 2.3 and later will do")
        self.path = os.path.abspath(path)
        self.device = str(device or ("mps" if torch.backends.mps.is_available() else "cpu"))
        self.rows = 0
        self.peak_live_bytes = 0
        #: The other devices that held tensors.
        self.other_devices: set[str] = set()
        #: The size of the last request that ran out of memory, as exact as its error gave it.
        self.failed_request_bytes: int | None = None
        #: Why the recording ended early, if it did.
        self.failure: str | None = None

        self._torch = torch
        self._may_write = may_write
        self._file: _TraceFile | None = None
        self._active = False
        self._lock = threading.RLock()
        self._undo = contextlib.ExitStack()
        self._ids = itertools.count()
        self._live_bytes = 0
        self._storages: dict[int, _Storage] = {}
        # Finalizers only append to this. One written in Python would swallow a Ctrl-C.
        self._released: collections.deque[_Storage] = collections.deque()
        self._mode = _dispatch_mode(self)

    def start(self) -> None:
        self._active = True
        self._undo.enter_context(self._in_this_thread())
        self._wrap(threading.Thread, "_bootstrap_inner", self._run_thread)
        # The code that torch.compile generates allocates through these, past the dispatcher.
        guards = getattr(getattr(self._torch._C, "_dynamo", None), "guards", None)
        for name in dir(guards):
            if name.startswith("_empty_strided_"):
                self._wrap(guards, name, self._allocate_compiled)
        try:
            self._probe.as_subclass(self._torch.nn.Parameter)
        except RuntimeError:
            # In older releases this fails under any dispatch mode. It allocates nothing.
            self._wrap(self._torch.Tensor, "as_subclass", self._call_unseen)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave_to_parent)

    def open(self) -> None:
        """Makes the file now, and raises `OSError` if that fails."""
        self._file = _TraceFile(self.path)

    def note_existing(self) -> None:
        """Counts the tensors that Python can reach, and their gradients."""
        torch = self._torch
        gc.collect()
        tensors = [found for found in gc.get_objects() if issubclass(type(found), torch.Tensor)]
        with torch._C.DisableTorchFunction():
            gradients = [tensor.grad for tensor in tensors if tensor.is_leaf]
        self._note(tensors, gradients)

    def stop(self) -> None:
        """Ends the trace. What is still live has no `free`."""
        self._note()
        with self._lock:
            self._active = False
            if self._file:
                self._file.close()
                self._file = None
        self._undo.close()

    def problems(self) -> list[str]:
        """What a user should know before trusting the trace."""
        if self.failure:
            return [f"the recording ended early: {self.failure}"]
        if self.rows:
            return []
        others = ", ".join(sorted(self.other_devices))
        seen = f"; there were tensors on {others}" if others else ""
        return [f"no tensor was allocated on {self.device}{seen}"]

    def _leave_to_parent(self) -> None:
        self._active = False
        self._lock = threading.RLock()

    def _wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: around(original, *args, **kwargs))
        self._undo.callback(setattr, owner, name, original)

    @contextlib.contextmanager
    def _in_this_thread(self) -> Iterator[None]:
        # Entering the mode would also set process-wide flags, which threads restore out of order.
        from torch.utils import _python_dispatch as modes

        modes._push_mode(self._mode)
        try:
            yield
        finally:
            if modes._get_current_dispatch_mode() is self._mode:
                modes._pop_mode()

    def _run_thread(self, run: Callable[[threading.Thread], None], thread: Any) -> None:
        with self._in_this_thread():
            run(thread)

    def _call_unseen(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._torch._C._DisableTorchDispatch():
            return function(*args, **kwargs)

    def _allocate_compiled(self, allocate: Callable[..., Any], *args: Any) -> Any:
        tensor = allocate(*args)
        self._note(tensor)
        return tensor

    def _note(self, *values: Any) -> None:
        """Brings the trace up to date with what was released, and with the tensors in `values`."""
        if not self._active:
            return
        with self._lock, self._torch._C.DisableTorchFunction():
            try:
                while self._released:
                    released = self._released.popleft()
                    if self._storages.get(released.key) is released:
                        del self._storages[released.key]
                    self._free(released)
                self._visit(values)
            except OSError as error:
                if error.errno is None:
                    raise  # From a signal handler of the script's, such as a timeout.
                # The script matters more than its trace, so it goes on.
                self._active = False
                self.failure = f"cannot write {self.path}: {error.strerror}"

    def _visit(self, values: Iterable[Any]) -> None:
        torch = self._torch
        for value in values:
            kind = type(value)
            if kind is list or kind is tuple:
                self._visit(value)
            elif issubclass(kind, torch.Tensor):
                try:
                    storage = value.untyped_storage()
                except RuntimeError:
                    self._visit_sparse(value)
                    continue
                known = self._storages.get(id(storage))
                if known is not None and known() is not None:
                    if known.size != storage.nbytes():
                        self._allocate(storage, known)
                elif kind is torch.Tensor or _has_memory(storage):
                    self._allocate(storage, None)
                else:
                    # A subclass that only wraps other tensors.
                    self._visit(v for v in vars(value).values() if type(v) is not kind)

    def _visit_sparse(self, tensor: Any) -> None:
        with contextlib.suppress(RuntimeError):
            parts = _SPARSE_PARTS.get(str(tensor.layout), ())
            self._visit([self._call_unseen(getattr(tensor, part)) for part in parts])

    def _allocate(self, storage: Any, resized: _Storage | None) -> None:
        entry = _Storage(storage, self._released.append)
        entry.key, entry.size = id(storage), storage.nbytes()
        if entry.size and self._is_recorded(str(storage.device)):
            row_id = next(self._ids)
            if self._write(b"alloc,%d,%d\n" % (row_id, entry.size)):
                entry.row_id = row_id
                self.rows += 1
                self._live_bytes += entry.size
                self.peak_live_bytes = max(self.peak_live_bytes, self._live_bytes)
        self._storages[entry.key] = entry
        if resized is not None:
            # The old block lasts until its contents are copied.
            self._free(resized)

    def _free(self, entry: _Storage) -> None:
        row_id, entry.row_id = entry.row_id, None
        if row_id is not None and self._write(b"free,%d,\n" % row_id):
            self.rows += 1
            self._live_bytes -= entry.size

    def _is_recorded(self, device: str) -> bool:
        # A name without an index means the first such device that is used.
        if self.device in (device, device.partition(":")[0], f"{device}:0"):
            self.device = device
            return True
        if device != "meta":
            self.other_devices.add(device)
        return False

    def _write(self, row: bytes) -> bool:
        if self._active and self._file is None:
            self._active = self._may_write()
            if self._active:
                self.open()
        if self._active and self._file:
            self._file.write(row)
        return self._active

    def _note_error(self, error: BaseException) -> None:
        request = isinstance(error, RuntimeError) and _FAILED_REQUEST.search(str(error))
        if request and self._active:
            size = self.failed_request_bytes = int(float(request[1]) * _UNITS[request[2].lower()])
            self._note()
            with self._lock, contextlib.suppress(OSError):
                if self._file:
                    # No `alloc`: the script never had this memory, and may go on with less.
                    self._write(b"# out of memory: a request for %d bytes failed\n" % size)


def _has_memory(storage: Any) -> bool:
    try:
        # Asking a fake tensor for its pointer draws a warning.
        return bool(storage.device.type != "meta" and storage.data_ptr())
    except RuntimeError:
        return False


def _dispatch_mode(recorder: Recorder) -> Any:
    """The mode that shows `recorder` the arguments and results of every operator."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    can_skip_frames = hasattr(frames, "set_code_exec_strategy")

    @functools.cache
    def is_made_of_operators(operator: Any) -> bool:
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
        own_kernels = ("CPU", "CUDA", "MPS", "XPU", "CompositeExplicitAutograd")
        try:
            return (
                has_kernel(operator.name(), composite)
                and not any(has_kernel(operator.name(), key) for key in own_kernels)
                and not operator.is_view
            )
        except (AttributeError, RuntimeError):
            return False

    def is_dense(value: Any) -> bool:
        return not isinstance(value, torch.Tensor) or (
            value.layout is torch.strided and not value.is_nested and not value.is_quantized
        )

    class RecordingMode(TorchDispatchMode):  # type: ignore[misc]
        supports_higher_order_operators = True

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            # PyTorch's way to keep the compiler out of the method below imports the compiler.
            return not can_skip_frames

        def __torch_dispatch__(
            self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = kwargs or {}
            try:
                # Under inference_mode, attention and the like arrive whole, temporaries hidden.
                if not types and is_made_of_operators(operator) and all(map(is_dense, args)):
                    with recorder._in_this_thread():
                        return operator._op_dk(composite, *args, **kwargs)
                result = operator(*args, **kwargs)
                # Arguments too: their memory may have come from elsewhere, or been resized.
                recorder._note(*args, *kwargs.values(), result)
                return result
            except BaseException as error:
                recorder._note_error(error)
                # The script's traceback should not show the way through here.
                entry, own_files = error.__traceback__, (__file__, torch._ops.__file__)
                while entry and entry.tb_frame.f_code.co_filename in own_files:
                    entry = entry.tb_next
                error.__traceback__ = entry
                raise

    if frames and can_skip_frames:
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        frames.set_code_exec_strategy(RecordingMode.__torch_dispatch__.__code__, skip)
    return RecordingMode()
