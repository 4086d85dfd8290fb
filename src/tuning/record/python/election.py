"""Decides which of a command's Python processes has its trace in the output file."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

#: Each record is padded to this size, so that one write replaces it.
_RECORD_BYTES = 4096


class Leader(NamedTuple):
    """The process whose trace is in the output file."""

    pid: int
    #: A process at a lower level, such as a script above its data loaders, has priority.
    level: int
    peak_bytes: int
    name: str
    is_running: bool


class Election:
    """A file that the processes share. It stays usable after its folder is removed."""

    def __init__(self, folder: str) -> None:
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
        self._descriptor = os.open(os.path.join(folder, "leader"), flags, 0o600)

    @contextlib.contextmanager
    def locked(self) -> Iterator[Leader | None]:
        """Yields the leader, which no other process can change meanwhile."""
        self._lock(True)
        try:
            os.lseek(self._descriptor, 0, os.SEEK_SET)
            record = os.read(self._descriptor, _RECORD_BYTES)
            yield Leader(*json.loads(record)) if record else None
        finally:
            self._lock(False)

    def leader(self) -> Leader | None:
        with self.locked() as leader:
            return leader

    def set_leader(self, leader: Leader) -> None:
        """Call it while `locked`."""
        record = json.dumps(leader._replace(name=leader.name[:256])).encode()
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        os.write(self._descriptor, record.ljust(_RECORD_BYTES))

    def _lock(self, is_locked: bool) -> None:
        if sys.platform != "win32":
            import fcntl

            # Some network file systems have no locks. A race then costs at most the choice of rank.
            with contextlib.suppress(OSError):
                fcntl.flock(self._descriptor, fcntl.LOCK_EX if is_locked else fcntl.LOCK_UN)
