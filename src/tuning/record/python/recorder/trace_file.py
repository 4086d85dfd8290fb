"""The CSV file that a recording is written to."""

from __future__ import annotations

import contextlib
import errno
import os
import stat

_PAGE_BYTES = 4096
_WRITE = os.O_WRONLY | getattr(os, "O_BINARY", 0)


class TraceFile:
    """Writes unbuffered rows, so that the file is a valid trace however the process ends.

    It is a temporary file beside the path until `publish` renames it.
    """

    def __init__(self, path: str) -> None:
        self._path = path = os.path.realpath(path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        self._temporary = os.path.join(os.path.dirname(path), f".allocconf-{os.urandom(6).hex()}")
        try:
            self._descriptor = os.open(self._temporary, _WRITE | os.O_CREAT | os.O_EXCL, 0o666)
        except OSError as error:
            error.filename = path
            raise
        self._size = 0
        try:
            self.write(b"op,id,bytes\n")
        except BaseException:
            self.close()
            raise

    def publish(self) -> None:
        with contextlib.suppress(OSError):
            os.chmod(self._temporary, stat.S_IMODE(os.stat(self._path).st_mode))
        # Windows does not rename an open file.
        descriptor, self._descriptor = self._descriptor, -1
        os.close(descriptor)
        os.replace(self._temporary, self._path)
        self._descriptor = os.open(self._path, _WRITE)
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
        with contextlib.suppress(OSError):
            os.close(self._descriptor)
        with contextlib.suppress(OSError):
            os.unlink(self._temporary)
