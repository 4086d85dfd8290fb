"""Starts the recorder when a process of `allocconf record` imports PyTorch, and reports at exit.

Every Python process of the command runs this. The outermost one that allocates on the device is
recorded: a worker and not its launcher, a script and not its data loaders. After it has exited, a
later process replaces the trace if its peak is higher.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import shlex
import shutil
import sys
import threading
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .recorder import Recorder

_PREFIX = "_ALLOCCONF_RECORD_"
_CLEAN_UP_AFTER = '(while kill -0 "$1"; do sleep 1; done; rm -rf -- "$2") &'


def install(folder: str) -> None:
    if _PREFIX + "TRACE" in os.environ:
        launcher = _Launcher(folder)
        sys.meta_path.insert(0, launcher)
        # As the first handler, it runs after the script's, and before Python frees everything.
        atexit.register(launcher.finish)


class _Launcher:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._trace = os.environ[_PREFIX + "TRACE"]
        self._trace_as_typed = os.environ[_PREFIX + "TRACE_AS_TYPED"]
        self._device = os.environ.get(_PREFIX + "DEVICE")
        self._pid = os.getpid()
        self._command_pid = os.environ[_PREFIX + "PID"]
        self._is_the_command = self._command_pid == str(self._pid)
        # The depth is the number of Python ancestors. It does not change across `exec`.
        above = os.environ.get(_PREFIX + "PARENTS", "").split()
        above = [pid for pid in above if pid != str(self._pid)]
        os.environ[_PREFIX + "PARENTS"] = " ".join([*above, str(self._pid)])
        self._depth = len(above)
        self._is_wrapped = self._command_pid not in [*above, str(self._pid)]
        self._recorder: Recorder | None = None
        self._owns_trace = False
        self._warnings: list[str] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Finds `torch` as Python would, and arranges to start once it has been imported."""
        if name != "torch":
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (
            other.find_spec(name, path, target) for other in others if hasattr(other, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            loader: Any = spec.loader

            def import_and_start(module: ModuleType) -> None:
                del loader.exec_module
                loader.exec_module(module)
                self._start()

            loader.exec_module = import_and_start
        return spec

    def _start(self) -> None:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self)
        if os.getpid() != self._pid or self._is_trace_taken():
            return
        try:
            self._recorder = Recorder(self._trace, self._device, self._claim, self._announce)
            self._recorder.start()
        except Exception as error:
            self._warnings.append(f"the recorder cannot start: {error}")
            return
        this_thread = threading.current_thread()
        earlier = [t.name for t in threading.enumerate() if t is not this_thread and not t.daemon]
        if earlier:
            self._warnings.append(
                f"threads older than the import of torch are not recorded ({', '.join(earlier)}); "
                "import it at the top of the script"
            )

    def _claims(self) -> list[int]:
        """The depths at which a process holds the trace, and has not said that it has ended."""
        try:
            return [int(name) for name in os.listdir(self._folder) if name.isdigit()]
        except OSError:
            return [-1]

    def _earlier_trace(self) -> tuple[int, int]:
        """The depth and peak of the ended process whose trace is in the file, or zeros."""
        try:
            with open(os.path.join(self._folder, "peak")) as file:
                depth, peak = map(int, file.read().split())
        except (OSError, ValueError):
            return 0, 0
        return depth, peak

    def _is_trace_taken(self) -> bool:
        outermost = min(self._claims(), default=self._depth + 1)
        if outermost == self._depth:
            _print(
                f"warning: {_program()} (process {self._pid}) is not recorded: "
                "another process of the command has the trace"
            )
        return outermost <= self._depth

    def _claim(self) -> bool:
        while not self._is_trace_taken():
            try:
                os.mkdir(os.path.join(self._folder, str(self._depth)))
            except (FileExistsError, FileNotFoundError):
                continue
            assert self._recorder
            self._owns_trace = True
            depth, peak = self._earlier_trace()
            self._recorder.peak_to_beat = peak if depth <= self._depth else 0
            if self._is_the_command:
                # Nobody can take the trace from this process, and it may die before cleaning up.
                self._remove_folder()
            elif self._is_wrapped and not peak:
                self._remove_folder_after_command()
            return True
        return False

    def _announce(self) -> None:
        assert self._recorder
        instead = " instead, as its peak is higher" if self._recorder.peak_to_beat else ""
        _print(f"recording the {self._recorder.device} tensors of {_program()}{instead}")

    def _release_claim(self, recorder: Recorder) -> None:
        with contextlib.suppress(OSError):
            if recorder.is_published and min(self._claims(), default=-1) == self._depth:
                with open(os.path.join(self._folder, "peak"), "w") as file:
                    file.write(f"{self._depth} {recorder.peak_live_bytes}")
            os.rmdir(os.path.join(self._folder, str(self._depth)))

    def _remove_folder_after_command(self) -> None:
        """A wrapper may start more Pythons, which need the folder, and will not remove it."""
        import subprocess

        nowhere = subprocess.DEVNULL
        with contextlib.suppress(OSError):
            subprocess.run(
                ["/bin/sh", "-c", _CLEAN_UP_AFTER, "sh", self._command_pid, self._folder],
                stdin=nowhere,
                stdout=nowhere,
                stderr=nowhere,
                start_new_session=True,
            )

    def _remove_folder(self) -> None:
        # In one step, so that a process that is just starting finds all of it or none.
        with contextlib.suppress(OSError):
            os.rename(self._folder, self._folder + "-done")
            shutil.rmtree(self._folder + "-done")

    def finish(self) -> None:
        if os.getpid() != self._pid:
            return
        if self._recorder:
            self._recorder.stop()
            if self._owns_trace:
                self._release_claim(self._recorder)
        if self._owns_trace or not (self._claims() or any(self._earlier_trace())):
            self._report()
        if self._is_the_command:
            self._remove_folder()

    def _report(self) -> None:
        recorder, trace = self._recorder, shlex.quote(self._trace_as_typed)
        if not self._owns_trace and self._depth > 0 and not (recorder and recorder.other_devices):
            # The process above will say that nothing was recorded.
            for warning in self._warnings:
                _print(f"warning: {warning}")
            return
        for warning in self._warnings + (recorder.problems() if recorder else []):
            _print(f"warning: {warning}")
        if recorder and recorder.failed_request_bytes:
            _print(
                f"a request for {_human_bytes(recorder.failed_request_bytes)} ran out of memory; "
                "the trace does not count it"
            )
        if not recorder and not self._warnings:
            _print(f"warning: {sys.executable} ended without importing torch")
        times = os.times()
        if times.children_user > max(times.user, 1):
            _print("warning: child processes did most of the work, and they are not in the trace")

        if recorder and recorder.is_published:
            peak = _human_bytes(recorder.peak_live_bytes)
            _print(
                f"wrote {recorder.rows:,} rows to {trace}; peak live {peak} on {recorder.device}"
            )
            others = sorted(recorder.other_devices - {"cpu"})
            if others:
                _print(f"{', '.join(others)} had tensors too; record with --tensors-on {others[0]}")
            _print(f"next: allocconf tune {trace} --target pytorch-mps")
        elif recorder and recorder.peak_to_beat:
            _print(
                f"{_program()} is not recorded: {trace} keeps an earlier process of the command, "
                f"whose peak of {_human_bytes(recorder.peak_to_beat)} it did not pass"
            )
        else:
            others = sorted(recorder.other_devices) if recorder and not recorder.failure else []
            hint = f"; try --tensors-on {others[-1]}" if others else ""
            _print(f"nothing was recorded{hint}")
            if os.path.exists(self._trace):
                _print(f"warning: {trace} is from an earlier run")


def _program() -> str:
    return sys.argv[0] if sys.argv and sys.argv[0] not in ("", "-", "-c") else "Python"


def _human_bytes(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 6)
    return f"{size / 1024**power:.2f} {' KMGTPE'[power]}iB" if power > 0 else f"{size} B"


def _print(text: str) -> None:
    printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    # The script may have replaced or closed any of these.
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    with contextlib.suppress(OSError):
        os.write(2, f"allocconf: {printable}\n".encode())
