"""Tracks the live storages, and writes a row when one is allocated or freed."""

from __future__ import annotations

import collections
import functools
import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .in_place import is_fake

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
    site_cell = b""
    row_id: int | None = None


class StorageTracker:
    """Turns the tensors that it is given into rows. The caller must hold a lock."""

    def __init__(
        self, device: str, write: Callable[[bytes], bool], find_site: Callable[[], str]
    ) -> None:
        self.device = device
        self.rows = 0
        self.peak_live_bytes = 0
        self.other_devices: set[str] = set()
        self.largest_meta_bytes = 0
        self.find_site = find_site
        #: The CSV cell with the current operator's site, once a row has needed it.
        self._site_cell: bytes | None = None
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
        self._site_cell = None
        while self._released:
            released = self._released.popleft()
            if self._storages.get(released.key) is released:
                del self._storages[released.key]
            self._free(released)
        if self._replaced is not None:
            previous, self._replaced = self._replaced, None
            if previous() is not None and self._storages.get(previous.key) is previous:
                # It is still referenced, so it was not a temporary.
                previous.row_id = self._alloc_row(previous.size, previous.site_cell)
        for size in scratch:
            if size > 0:
                self._unclaimed_rows.setdefault(size, []).append(
                    self._alloc_row(size, self._current_site_cell())
                )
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
                elif kind is torch.Tensor or _owns(value, storage):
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
        if type(storage.nbytes()) is not int:
            return  # Comparing a symbolic size would add a guard to the compiler's program.
        entry = _Storage(storage, self._released.append)
        entry.key, entry.size = id(storage), storage.nbytes()
        if entry.size and self._is_recorded(str(storage.device), entry.size):
            entry.site_cell = self._current_site_cell()
            unclaimed = self._unclaimed_rows.get(entry.size)
            entry.row_id = (
                unclaimed.pop() if unclaimed else self._alloc_row(entry.size, entry.site_cell)
            )
        self._storages[entry.key] = entry
        if resized is not None:
            # The old block lasts until its contents are copied.
            self._free(resized)

    def _free(self, entry: _Storage) -> None:
        row_id, entry.row_id = entry.row_id, None
        self._free_row(row_id, entry.size)

    def _current_site_cell(self) -> bytes:
        if self._site_cell is None:
            self._site_cell = _csv_cell(self.find_site())
        return self._site_cell

    def _alloc_row(self, size: int, site_cell: bytes) -> int | None:
        row_id = next(self._ids)
        if not self._write(b"alloc,%d,%d,%b\n" % (row_id, size, site_cell)):
            return None
        self.rows += 1
        self._live_bytes += size
        self.peak_live_bytes = max(self.peak_live_bytes, self._live_bytes)
        return row_id

    def _free_row(self, row_id: int | None, size: int) -> None:
        if row_id is not None and self._write(b"free,%d,,\n" % row_id):
            self.rows += 1
            self._live_bytes -= size

    def _is_recorded(self, device: str, size: int) -> bool:
        # A name without an index means the first such device that is used.
        if self.device in (device, device.partition(":")[0], f"{device}:0"):
            self.device = device
            return True
        if device == "meta":
            self.largest_meta_bytes = max(self.largest_meta_bytes, size)
        else:
            self.other_devices.add(device)
        return False


@functools.lru_cache(maxsize=4096)
def _csv_cell(text: str) -> bytes:
    return ('"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text).encode()


def _owns(tensor: Any, storage: Any) -> bool:
    """False for a subclass whose storage is only a placeholder for the tensors that it wraps."""
    if storage.device.type == "meta":
        # A fake tensor's storage is on the meta device too.
        is_dispatched = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
        return is_fake(type(tensor)) or not is_dispatched
    try:
        return bool(storage.data_ptr())
    except RuntimeError:
        return False
