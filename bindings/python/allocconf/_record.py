"""The recorder of `allocconf record`, around a block."""

import functools
import importlib
import linecache
import sys
import types
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import ModuleSpec
from typing import Any, Optional, Protocol, Union, cast

from . import _arguments, _native

_PACKAGE = "allocconf._recorder"


class _TorchDevice(Protocol):
    @property
    def type(self) -> str: ...


class Recording:
    """A trace that is being written, or has been. `record` creates it."""

    def __init__(self, recorder: Any) -> None:
        self._recorder = recorder

    @property
    def path(self) -> str:
        """The absolute path of the trace."""
        return str(self._recorder.path)

    @property
    def device(self) -> str:
        """The device whose tensors are recorded."""
        return str(self._recorder.device)

    @property
    def rows(self) -> int:
        """The number of allocations and frees so far."""
        return int(self._recorder.rows)

    @property
    def peak_live_bytes(self) -> int:
        """The highest total size of live tensors."""
        return int(self._recorder.peak_live_bytes)

    def __repr__(self) -> str:
        return f"<allocconf.Recording of {self.rows} rows on {self.device}, in {self.path!r}>"


def record(
    path: _arguments.Path, *, device: Union[str, _TorchDevice, None] = None
) -> AbstractContextManager[Recording]:
    """Writes a trace of the block's PyTorch tensors to `path`, for `allocconf replay` and `tune`.

    `device` is PyTorch's, such as "cuda:1"; the default is MPS if there is one, or else the CPU.
    With "meta" it records fake and meta tensors, which sizes a model without its memory.
    Tensors that Python can already reach count as allocated at the start. Entering the block
    imports PyTorch, and raises `RuntimeError` if the process is already being recorded.
    """
    trace = _arguments.path("path", path)
    named = None if device is None else _arguments.text("device", str(device))
    return _recording(trace, _native.recorded_device(trace, named))


@contextmanager
def _recording(path: str, device: Optional[str]) -> Iterator[Recording]:
    recorder = _recorder().Recorder(path, device)
    has_succeeded = False
    try:
        recorder.start()
        recorder.open()
        recorder.track_existing()
        yield Recording(recorder)
        has_succeeded = True
    finally:
        recorder.stop()
        # An exception explains an empty trace, but not one that was cut short.
        if has_succeeded or recorder.failure:
            for problem in recorder.problems():
                warnings.warn(problem, RuntimeWarning, stacklevel=3)


class _Importer:
    """Imports the recorder from the source that is embedded in the extension module."""

    def find_spec(self, name: str, path: object, target: object = None) -> Optional[ModuleSpec]:
        if name != _PACKAGE and not name.startswith(f"{_PACKAGE}."):
            return None
        stem = name[len(_PACKAGE) + 1 :] or "__init__"
        source = dict(_native.RECORDER_MODULES).get(stem)
        if source is None:
            return None
        return ModuleSpec(
            name,
            self,  # type: ignore[arg-type]
            origin=f"<allocconf>/recorder/{stem}.py",
            loader_state=source,
            is_package=name == _PACKAGE,
        )

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        spec = cast(ModuleSpec, module.__spec__)
        source, name = spec.loader_state, str(spec.origin)
        module.__file__ = name
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        exec(compile(source, name, "exec", dont_inherit=True), vars(module))


@functools.cache
def _recorder() -> types.ModuleType:
    sys.meta_path.append(_Importer())
    return importlib.import_module(_PACKAGE)
