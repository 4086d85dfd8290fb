"""Tracks the live storages, and writes a row when one is allocated or freed."""

from __future__ import annotations

import collections
import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

_SPARSE_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_bsr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
    "torch.sparse_bsc": ("ccol_indices", "row_indices", "values"),
}


class _Storage(weakref.ref[Any]):
    """A storage that has been seen. `row_id` is set while the trace holds it as live."""

    key = 0
    size = 0
    row_id: int | None = None


class StorageTracker:
    """Turns the tensors that it is given into rows. The caller must hold a lock."""

    def __init__(self, device: str, write: Callable[[bytes], bool]) -> None:
        self.device = device
        self.rows = 0
        self.peak_live_bytes = 0
        self.other_devices: set[str] = set()
        self._write = write
        self._ids = itertools.count()
        self._live_bytes = 0
        self._storages: dict[int, _Storage] = {}
        # Finalizers only append to this, since one written in Python would swallow a Ctrl-C.
        self._released: collections.deque[_Storage] = collections.deque()
        #: By size, the live rows that the current operator's results may take.
        self._unclaimed_rows: dict[int, list[int | None]] = {}
        #: A temporary whose row was reused for a result, because it was about to be released.
        self._replaced: _Storage | None = None

    def update(
        self, values: Iterable[Any], scratch: Iterable[int] = (), replaced: Any = None
    ) -> None:
        """Writes rows for the released storages, and then for new ones in `values`.

        `scratch` lists the sizes that the operator allocated (positive) and freed (negative).
        `replaced` is a tensor that the operator would have changed in place without recording.
        """
        while self._released:
            released = self._released.popleft()
            if self._storages.get(released.key) is released:
                del self._storages[released.key]
            self._free(released)
        if self._replaced is not None:
            previous, self._replaced = self._replaced, None
            if previous() is not None and self._storages.get(previous.key) is previous:
                # It is still referenced, so it was not a temporary.
                previous.row_id = self._alloc_row(previous.size)
        for size in scratch:
            if size > 0:
                self._unclaimed_rows.setdefault(size, []).append(self._alloc_row(size))
            elif self._unclaimed_rows.get(-size):
                self._free_row(self._unclaimed_rows[-size].pop(0), -size)
        if replaced is not None:
            self._take_row(replaced)
        self._visit(values)
        while self._unclaimed_rows:
            size, row_ids = self._unclaimed_rows.popitem()
            for row_id in row_ids:
                self._free_row(row_id, size)

    def _take_row(self, tensor: Any) -> None:
        entry = self._storages.get(id(tensor.untyped_storage()))
        if entry is not None and entry.row_id is not None:
            self._unclaimed_rows.setdefault(entry.size, []).append(entry.row_id)
            entry.row_id, self._replaced = None, entry

    def _visit(self, values: Iterable[Any]) -> None:
        for value in values:
            kind = type(value)
            if kind is list or kind is tuple:
                self._visit(value)
            elif issubclass(kind, torch.Tensor):
                try:
                    storage = value.untyped_storage()
                except RuntimeError:
                    self._visit_sparse(value)
                    continue
                known = self._storages.get(id(storage))
                if known is not None and known() is not None:
                    if known.size != storage.nbytes():
                        self._allocate(storage, known)
                elif kind is torch.Tensor or _has_memory(storage):
                    self._allocate(storage, None)
                else:
                    # A subclass that only wraps other tensors.
                    self._visit(v for v in vars(value).values() if type(v) is not kind)

    def _visit_sparse(self, tensor: Any) -> None:
        try:
            with torch._C._DisableTorchDispatch():
                names = _SPARSE_PARTS.get(str(tensor.layout), ())
                parts = [getattr(tensor, name)() for name in names]
        except RuntimeError:
            return
        self._visit(parts)

    def _allocate(self, storage: Any, resized: _Storage | None) -> None:
        entry = _Storage(storage, self._released.append)
        entry.key, entry.size = id(storage), storage.nbytes()
        if entry.size and self._is_recorded(str(storage.device)):
            unclaimed = self._unclaimed_rows.get(entry.size)
            entry.row_id = unclaimed.pop() if unclaimed else self._alloc_row(entry.size)
        self._storages[entry.key] = entry
        if resized is not None:
            # The old block lasts until its contents are copied.
            self._free(resized)

    def _free(self, entry: _Storage) -> None:
        row_id, entry.row_id = entry.row_id, None
        self._free_row(row_id, entry.size)

    def _alloc_row(self, size: int) -> int | None:
        row_id = next(self._ids)
        if not self._write(b"alloc,%d,%d\n" % (row_id, size)):
            return None
        self.rows += 1
        self._live_bytes += size
        self.peak_live_bytes = max(self.peak_live_bytes, self._live_bytes)
        return row_id

    def _free_row(self, row_id: int | None, size: int) -> None:
        if row_id is not None and self._write(b"free,%d,\n" % row_id):
            self.rows += 1
            self._live_bytes -= size

    def _is_recorded(self, device: str) -> bool:
        # A name without an index means the first such device that is used.
        if self.device in (device, device.partition(":")[0], f"{device}:0"):
            self.device = device
            return True
        if device != "meta":
            self.other_devices.add(device)
        return False


def _has_memory(storage: Any) -> bool:
    try:
        # Asking a fake tensor for its pointer draws a warning.
        return bool(storage.device.type != "meta" and storage.data_ptr())
    except RuntimeError:
        return False
