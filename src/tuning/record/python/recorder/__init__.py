"""Writes a trace of the tensor storages that PyTorch allocates and frees.

Importing this package does not import PyTorch. It is shipped as text, so `mod.rs` lists its files.
"""

from __future__ import annotations

import contextlib
import gc
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .trace_file import TraceFile

__all__ = ["Recorder"]

#: An attribute of `torch`, since the command and the Python package each load their own recorder.
_RUNNING = "_allocconf_recording"
_UNITS = {"bytes": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_FAILED_REQUEST = re.compile(
    r"(?:tried to allocate|invalid buffer size:) (\d+(?:\.\d+)?) (bytes|[kmg](?=i?b))", re.I
)


class Recorder:
    """Records one device, from `start` to `stop`, in this thread and those started meanwhile.

    The trace is begun at the first allocation, if `may_write` returns true. It replaces the file at
    the path when `publish` is called, as `on_new_peak` may do. That is also called at the end.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str | None = None,
        may_write: Callable[[], bool] = lambda: True,
        on_new_peak: Callable[[], None] = lambda: None,
    ) -> None:
        import torch

        # Finalizers report a release only if a storage's Python object lives as long as its memory.
        self._probe = torch.empty(0, device="cpu")
        if weakref.ref(self._probe.untyped_storage())() is None:
            raise RuntimeError(f"PyTorch {torch.__version__} is too old; 2.3 and later will do")

        from .call_sites import CallSites
        from .mode import RecordingMode
        from .storages import StorageTracker

        self.path = os.path.abspath(path)
        #: The size of the last request that ran out of memory, as precise as its error message.
        self.failed_request_bytes: int | None = None
        self.failed_request_site = ""
        #: Why the recording ended early, if it did.
        self.failure: str | None = None

        self._torch = torch
        self._may_write = may_write
        self._on_new_peak = on_new_peak
        self._file: TraceFile | None = None
        self._reported_peak = 0
        self._active = False
        self._is_under_another_mode = False
        self._lock = threading.RLock()
        self._undo = contextlib.ExitStack()
        device = str(device or ("mps" if torch.backends.mps.is_available() else "cpu"))
        self._sites = CallSites()
        self._storages = StorageTracker(device, self._write, self._sites.current)
        self._mode = RecordingMode(self)

    @property
    def device(self) -> str:
        return self._storages.device

    @property
    def rows(self) -> int:
        return self._storages.rows

    @property
    def peak_live_bytes(self) -> int:
        return self._storages.peak_live_bytes

    @property
    def other_devices(self) -> set[str]:
        """The other devices that held tensors."""
        return self._storages.other_devices

    @property
    def largest_meta_bytes(self) -> int:
        """The size of the largest fake or meta tensor that was not recorded."""
        return self._storages.largest_meta_bytes

    def start(self) -> None:
        """Raises `RuntimeError` if another is running, since one would hide the other's memory."""
        from . import compiled

        running, key = vars(self._torch), f"{_RUNNING}_{os.getpid()}"
        first = running.setdefault(key, self)
        if first is not self:
            raise RuntimeError(f"this process is already being recorded, to {first.path}")
        self._undo.callback(running.pop, key)
        self._active = True
        self._mode.remove_ended()
        core = self._torch._C
        is_sizing = self.device == "meta" and core._get_dispatch_mode(
            core._TorchDispatchModeKey.FAKE
        )
        self._is_under_another_mode = core._len_torch_dispatch_stack() > bool(is_sizing)
        self._undo.enter_context(self._mode.in_this_thread())
        self._wrap(threading.Thread, "_bootstrap_inner", self._run_thread)
        self._undo.enter_context(compiled.reporting_to(self._track))
        try:
            self._probe.as_subclass(self._torch.nn.Parameter)
        except RuntimeError:
            # In older releases this fails under any dispatch mode. It allocates nothing.
            self._wrap(self._torch.Tensor, "as_subclass", self._call_without_mode)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._stop_in_child)

    def open(self) -> None:
        """Creates the file now, and raises `OSError` if that fails."""
        self._file = TraceFile(self.path)
        self.publish()

    def publish(self) -> None:
        """Replaces the file at the path with this trace. Later rows go there too."""
        assert self._file
        self._file.publish()

    def track_existing(self) -> None:
        """Counts the tensors that Python can reach, and their gradients."""
        torch = self._torch
        gc.collect()
        tensors = [found for found in gc.get_objects() if issubclass(type(found), torch.Tensor)]
        with torch._C.DisableTorchFunction():
            gradients = [tensor.grad for tensor in tensors if tensor.is_leaf]
        # The line that starts the recording did not allocate them.
        self._storages.find_site = lambda: ""
        self._track([tensors, gradients])
        self._storages.find_site = self._sites.current

    def stop(self) -> None:
        """Ends the trace. What is still live has no `free`."""
        self._reported_peak = 0
        self._track()
        with self._lock:
            self._active = False
            if self._file:
                self._file.close()
                self._file = None
        self._undo.close()

    def problems(self) -> list[str]:
        """Warnings about the accuracy of the trace."""
        if self.failure:
            return [f"the recording ended early: {self.failure}"]
        if self.rows and self._is_under_another_mode:
            return [
                "the peak may be too low: the recording began inside another dispatch mode, "
                "which hides the temporaries of operators; begin it first"
            ]
        if self.rows:
            return []
        others = ", ".join(sorted(self.other_devices) + ["meta"] * bool(self.largest_meta_bytes))
        seen = f"; there were tensors on {others}" if others else ""
        return [f"no tensor was allocated on {self.device}{seen}"]

    def _stop_in_child(self) -> None:
        self._active = False
        self._lock = threading.RLock()

    def _wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: around(original, *args, **kwargs))
        self._undo.callback(setattr, owner, name, original)

    def _run_thread(self, run: Callable[[threading.Thread], None], thread: Any) -> None:
        with self._mode.in_this_thread():
            run(thread)

    def _call_without_mode(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._torch._C._DisableTorchDispatch():
            return function(*args, **kwargs)

    def _track(
        self, values: Iterable[Any] = (), scratch: Iterable[int] = (), replaced: Any = None
    ) -> None:
        if not self._active:
            return
        with self._lock, self._torch._C.DisableTorchFunction():
            try:
                self._storages.update(values, scratch, replaced)
                if self._file and self.peak_live_bytes > self._reported_peak:
                    self._reported_peak = self.peak_live_bytes
                    self._on_new_peak()
            except OSError as error:
                if error.errno is None:
                    raise  # From a signal handler of the script's, such as a timeout.
                # The script matters more than its trace, so it continues.
                self._active = False
                self.failure = f"cannot write {self.path}: {error.strerror}"

    def _write(self, row: bytes) -> bool:
        if self._active and self._file is None:
            self._active = self._may_write()
            if self._active:
                self._file = TraceFile(self.path)
        if self._active and self._file:
            self._file.write(row)
        return self._active

    def _track_error(self, error: BaseException) -> None:
        request = isinstance(error, RuntimeError) and _FAILED_REQUEST.search(str(error))
        if request and self._active:
            size = self.failed_request_bytes = int(float(request[1]) * _UNITS[request[2].lower()])
            site = self.failed_request_site = self._sites.current()
            self._track()
            with self._lock, contextlib.suppress(OSError):
                if self._file:
                    # No `alloc`: the script never had this memory, and may go on with less.
                    where = f" at {site}" if site else ""
                    self._write(
                        f"# out of memory: a request for {size} bytes failed{where}\n".encode()
                    )
