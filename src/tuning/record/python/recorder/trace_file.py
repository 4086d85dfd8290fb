"""The CSV file that a recording is written to."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import tempfile

_PAGE_BYTES = 4096
_READ_WRITE = os.O_RDWR | getattr(os, "O_BINARY", 0)


class TraceFile:
    """Writes unbuffered rows, so that the file is a valid trace however the process ends.

    Until `publish` it has no name, so a process that is killed leaves nothing behind.
    """

    def __init__(self, path: str) -> None:
        self._path = path = os.path.realpath(path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        try:
            with tempfile.TemporaryFile(dir=os.path.dirname(path)) as unnamed:
                self._descriptor = os.dup(unnamed.fileno())
        except OSError as error:
            error.filename = path
            raise
        self._size = 0
        try:
            self.write(b"op,id,bytes,site\n")
        except BaseException:
            self.close()
            raise

    def publish(self) -> None:
        """Copies the rows to the path, and continues there. It may be called again later."""
        copy = os.path.join(os.path.dirname(self._path), f".allocconf-{os.urandom(6).hex()}")
        try:
            with open(self._descriptor, "rb", closefd=False) as rows, open(copy, "xb") as file:
                rows.seek(0)
                shutil.copyfileobj(rows, file)
            with contextlib.suppress(OSError):
                shutil.copymode(self._path, copy)
            # Windows does not rename an open file, so it is opened again afterwards.
            os.replace(copy, self._path)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(copy)
        unnamed, self._descriptor = self._descriptor, os.open(self._path, _READ_WRITE)
        os.close(unnamed)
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
