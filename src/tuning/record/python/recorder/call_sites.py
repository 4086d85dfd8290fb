"""Finds the line of the user's code that an allocation belongs to."""

from __future__ import annotations

import os
import sys
import sysconfig
from types import FrameType

import torch

from .in_place import ENGINE_CALLERS

_USER, _PACKAGE, _SKIPPED = range(3)
_INTERACTIVE = ("<stdin>", "<ipython-input-", "<python-input-")
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


def _folder(path: str) -> str:
    return os.path.join(os.path.realpath(path), "")


_NEVER_SITES = tuple(_folder(os.path.dirname(path)) for path in (torch.__file__, __file__))
_STANDARD_LIBRARY = _folder(sysconfig.get_path("stdlib"))
#: Where pip puts the commands of packages.
_SCRIPTS = _folder(sysconfig.get_path("scripts"))


class CallSites:
    """Gives the innermost line of the user's code, or else of a package other than PyTorch."""

    def __init__(self) -> None:
        try:
            self._working_folder = _folder(os.getcwd())
        except OSError:
            self._working_folder = os.sep
        #: By file name, its kind and the path to show.
        self._files: dict[str, tuple[int, str]] = {}
        #: The id of the latest backward pass that ran on autograd's own threads, and its site.
        self._backward = (-1, "")

    def current(self) -> str:
        """The site of this thread's current operator, or "" if there is none."""
        return self._innermost(sys._getframe(1)) or self._of_backward_pass()

    def _innermost(self, frame: FrameType | None) -> str:
        files, in_package = self._files, None
        while frame is not None:
            name = frame.f_code.co_filename
            kind, path = files.get(name) or files.setdefault(name, self._classify(name))
            if kind == _USER:
                return f"{path}:{frame.f_lineno}"
            if kind == _PACKAGE and in_package is None:
                in_package = path, frame
            frame = frame.f_back
        return f"{in_package[0]}:{in_package[1].f_lineno}" if in_package else ""

    def _of_backward_pass(self) -> str:
        """On a GPU, autograd runs a backward pass in its own thread while the caller waits."""
        task = torch._C._current_graph_task_id()
        if task != -1 and task != self._backward[0]:
            waiting = (
                self._innermost(frame)
                for frame in sys._current_frames().values()
                if frame.f_globals.get("__name__") in ENGINE_CALLERS
            )
            self._backward = task, next(filter(None, waiting), "")
        return "" if task == -1 else self._backward[1]

    def _classify(self, name: str) -> tuple[int, str]:
        if name.startswith("<"):
            # `python -c` uses the name `<string>`, but so does generated code.
            is_typed = name.startswith(_INTERACTIVE) or (
                name == "<string>" and sys.argv[:1] == ["-c"]
            )
            return _USER if is_typed else _SKIPPED, name
        path = os.path.realpath(os.path.join(self._working_folder, name))
        parts = [*name.split(os.sep), *path.split(os.sep)]
        if path.startswith(_NEVER_SITES) or any(it.startswith("torchinductor_") for it in parts):
            kind = _SKIPPED
        elif not _PACKAGE_FOLDERS.isdisjoint(parts):
            kind = _PACKAGE
        else:
            kind = _SKIPPED if path.startswith((_STANDARD_LIBRARY, _SCRIPTS)) else _USER
        if self._working_folder != os.sep:
            path = path.removeprefix(self._working_folder)
        # A spreadsheet would take these for the start of a formula, and a reader drops spaces.
        if path.startswith(("=", "+", "-", "@", " ")):
            path = os.path.join(os.curdir, path)
        return kind, "".join(c if c.isprintable() else ascii(c)[1:-1] for c in path)
