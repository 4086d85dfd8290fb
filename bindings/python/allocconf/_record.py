"""The recorder of `allocconf record`, around a block."""

import functools
import linecache
import types
from contextlib import AbstractContextManager
from typing import Optional, Protocol, cast

from . import _arguments, _native


class Recording(Protocol):
    """A trace that is being written, or has been."""

    @property
    def path(self) -> str:
        """The absolute path of the trace."""

    @property
    def device(self) -> str:
        """The device whose tensors are recorded."""

    @property
    def rows(self) -> int:
        """The allocations and frees so far."""

    @property
    def peak_live_bytes(self) -> int:
        """The most that was live at once."""


def record(
    path: _arguments.Path, *, device: Optional[str] = None
) -> AbstractContextManager[Recording]:
    """Writes a trace of the block's PyTorch tensors to `path`, for `allocconf replay` and `tune`.

    `device` is a name such as "cuda:1"; the default is MPS if there is one, and otherwise the CPU.
    Tensors that already exist count as allocated at the start. Entering the block imports PyTorch.
    """
    trace = _arguments.path("path", path)
    named = None if device is None else _arguments.text("device", str(device))
    recording = _recorder().record(trace, _native.recorded_device(trace, named))
    return cast(AbstractContextManager[Recording], recording)


@functools.cache
def _recorder() -> types.ModuleType:
    """The module that the command holds as text, so that there is only one recorder."""
    source, name = _native.RECORDER_SOURCE, "<allocconf>/recorder.py"
    module = types.ModuleType("allocconf._recorder")
    module.__file__ = name
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    return module
