"""The recorder of `allocconf record`, around a block."""

import functools
import importlib
import linecache
import sys
import types
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from typing import Optional, Protocol, cast

from . import _arguments, _native

_PACKAGE = "allocconf._recorder"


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


class _Importer:
    """Imports the package that the command holds as text, so that there is only one recorder."""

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
