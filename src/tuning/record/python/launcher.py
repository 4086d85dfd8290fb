"""Starts the recorder when a process of `allocconf record` imports PyTorch, and reports at exit.

Every Python process of the command runs this. The outermost one that allocates on the device is
recorded: a worker and not its launcher, a script and not its data loaders. Among processes at one
level, such as ranks, each records, and the output file has the trace with the highest peak.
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

from .election import Election, Leader
from .recorder import Recorder

_PREFIX = "_ALLOCCONF_RECORD_"
#: The variables in which launchers give a process its rank.
_RANKS = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK")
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
        # A rank counts one level higher, since Lightning's first rank starts the others.
        self._level = self._depth - any(name in os.environ for name in _RANKS)
        self._is_wrapped = self._command_pid not in [*above, str(self._pid)]
        self._recorder: Recorder | None = None
        self._election: Election | None = None
        self._rank: str | None = None
        self._has_written = self._has_led = self._is_exiting = False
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
        try:
            if os.getpid() != self._pid or self._is_outranked(self._leader()):
                return
            self._recorder = Recorder(self._trace, self._device, self._may_write, self._on_new_peak)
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

    def _leader(self) -> Leader | None:
        self._election = self._election or Election(self._folder)
        return self._election.leader()

    def _is_outranked(self, leader: Leader | None) -> bool:
        return leader is not None and leader.is_running and leader.level < self._level

    def _is_mine(self, leader: Leader | None) -> bool:
        return self._has_led and leader is not None and leader.pid == self._pid

    def _may_write(self) -> bool:
        self._has_written = not self._is_outranked(self._leader())
        if self._has_written and self._is_the_command:
            # No process that starts later can take the trace, and this one may be killed.
            self._remove_folder()
        return self._has_written

    def _on_new_peak(self) -> None:
        """Puts this process's trace in the output file if its peak is now the highest."""
        assert self._recorder and self._election
        peak = self._recorder.peak_live_bytes
        self._rank = self._rank or _rank()
        with self._election.locked() as leader:
            if not self._is_mine(leader):
                is_rival = leader is not None and leader.level <= self._level
                # Taking the lead copies the trace, so similar ranks must not swap at every tensor.
                margin = peak // 16 if self._has_led and not self._is_exiting else 0
                if (
                    leader
                    and is_rival
                    and (peak - margin <= leader.peak_bytes or self._is_outranked(leader))
                ):
                    return
                self._recorder.publish()
                if not self._has_led:
                    instead = " instead, as its peak is higher" if is_rival else ""
                    _print(
                        f"recording the {self._recorder.device} tensors of {self._name()}{instead}"
                    )
                if leader is None and self._is_wrapped:
                    self._remove_folder_after_command()
                self._has_led = True
            self._election.set_leader(Leader(self._pid, self._level, peak, self._name(), True))

    def _name(self) -> str:
        if self._rank:
            return f"rank {self._rank} of {_program()}"
        return f"{_program()} (process {self._pid})" if _is_spawned() else _program()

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
        self._is_exiting = True
        if self._recorder:
            self._recorder.stop()
        # If the folder is gone, another process has the trace and will report.
        with contextlib.suppress(OSError):
            self._election = self._election or Election(self._folder)
            with self._election.locked() as leader:
                if leader and self._is_mine(leader):
                    self._election.set_leader(leader._replace(is_running=False))
                if self._has_written or leader is None:
                    self._report(leader)
                elif self._is_the_command and leader.is_running:
                    # The leader was killed, as a launcher does to all ranks when one fails.
                    _print(self._describe(leader))
        if self._is_the_command:
            self._remove_folder()

    def _describe(self, leader: Leader) -> str:
        trace, peak = shlex.quote(self._trace_as_typed), _human_bytes(leader.peak_bytes)
        name = leader.name + (f" (process {leader.pid})" if leader.name == self._name() else "")
        return f"{trace} keeps {name}, which peaked at {peak}"

    def _report(self, leader: Leader | None) -> None:
        recorder, trace = self._recorder, shlex.quote(self._trace_as_typed)
        has_tensors = recorder and (recorder.other_devices or recorder.largest_meta_bytes)
        if not self._has_written and self._depth > 0 and not has_tensors:
            # The process above will say that nothing was recorded.
            for warning in self._warnings:
                _print(f"warning: {warning}")
            return
        for warning in self._warnings + (recorder.problems() if recorder else []):
            _print(f"warning: {warning}")
        if recorder and recorder.failed_request_bytes:
            where = f" at {recorder.failed_request_site}" if recorder.failed_request_site else ""
            _print(
                f"a request for {_human_bytes(recorder.failed_request_bytes)} ran out of memory"
                f"{where}; the trace does not count it"
            )
        if not recorder and not self._warnings:
            _print(f"warning: {sys.executable} ended without importing torch")
        times = os.times()
        if times.children_user > max(times.user, 1):
            _print("warning: child processes did most of the work, and they are not in the trace")

        if recorder and self._is_mine(leader):
            peak = _human_bytes(recorder.peak_live_bytes)
            whose = "" if self._name() == _program() else f" in {self._name()}"
            _print(
                f"wrote {recorder.rows:,} rows to {trace}; "
                f"peak live {peak} on {recorder.device}{whose}"
            )
            others = sorted(recorder.other_devices - {"cpu"})
            if others:
                _print(f"{', '.join(others)} had tensors too; record with --tensors-on {others[0]}")
            if recorder.largest_meta_bytes > recorder.peak_live_bytes:
                _print("larger tensors were fake or meta ones; record with --tensors-on meta")
            target = "pytorch-cuda" if recorder.device.startswith("cuda") else "pytorch-mps"
            _print(f"next: allocconf tune {trace} --target {target}")
        elif recorder and leader:
            _print(
                f"{self._name()} peaked at {_human_bytes(recorder.peak_live_bytes)} and is not "
                f"recorded: {self._describe(leader)}"
            )
        else:
            others = sorted(recorder.other_devices) if recorder and not recorder.failure else []
            others += ["meta"] if recorder and recorder.largest_meta_bytes else []
            hint = f"; try --tensors-on {others[-1]}" if others else ""
            _print(f"nothing was recorded{hint}")
            if os.path.exists(self._trace):
                _print(f"warning: {trace} is from an earlier run")


def _rank() -> str | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return str(distributed.get_rank())
    # `torch.multiprocessing.spawn` passes the rank only as an argument.
    frame = sys._getframe() if _is_spawned() else None
    while frame and frame.f_globals.get("__name__") != "torch.multiprocessing.spawn":
        frame = frame.f_back
    if frame and "i" in frame.f_locals:
        return str(frame.f_locals["i"])
    return next(filter(None, map(os.environ.get, _RANKS)), None)


def _is_spawned() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(multiprocessing and multiprocessing.parent_process())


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
