"""The heap allocator and its buffers."""

import sys
from collections.abc import Mapping
from typing import Any, NoReturn, Optional, Protocol, SupportsIndex, Union, cast

from . import _arguments, _diagnostics, _native, _stats
from ._arguments import Config
from ._stats import MemoryStats


class _BytesLike(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class _Array(Protocol):
    """NumPy's types do not say that an array is bytes-like before Python 3.12."""

    @property
    def __array_interface__(self) -> Any: ...


class Buffer:
    """Memory that the CPU and the GPU share, from `Allocator.allocate`.

    It is freed by `free`, at the end of a `with` block, or with its last reference, and may outlive
    its allocator. Its bytes start as whatever the memory last held.
    """

    def __init__(self, native: _native.Buffer, size: int) -> None:
        self._native, self._size = native, size

    def __len__(self) -> int:
        return self._size

    def write(self, data: Union[_BytesLike, _Array], *, offset: SupportsIndex = 0) -> None:
        """Copies `data`, such as bytes or a NumPy array, into the buffer at `offset`."""
        content = data if isinstance(data, bytes) else memoryview(cast(_BytesLike, data)).tobytes()
        self._native.write(_arguments.count("offset", offset), content)

    def read(self, size: Optional[SupportsIndex] = None, *, offset: SupportsIndex = 0) -> bytes:
        """Copies out `size` bytes at `offset`, or all from there on."""
        start = _arguments.count("offset", offset)
        length = max(self._size - start, 0) if size is None else _arguments.count("size", size)
        if start + length > self._size:
            raise ValueError(
                f"{length} bytes at offset {start} do not lie inside a buffer of {self._size} bytes"
            )
        return self._native.read(start, length)

    def free(self) -> None:
        """Frees the memory, if it is not yet freed. `read` and `write` then raise ValueError."""
        self._native.free()

    def __enter__(self) -> "Buffer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Buffer cannot be copied or pickled; `read` gives its bytes")

    def __repr__(self) -> str:
        return f"<allocconf.Buffer of {self._size} bytes>"


class Allocator:
    """The caching heap allocator. Threads may share it and its buffers. PyTorch does not use it.

    Its settings come from `config` and `env`, as in `check`. `device` is "metal" on a Mac and
    "host" elsewhere; a simulated one, such as "mac-16gb" or "sim:8GiB", only counts bytes.
    """

    def __init__(
        self,
        config: Optional[Config] = None,
        *,
        env: Optional[Mapping[str, str]] = None,
        device: Optional[str] = None,
    ) -> None:
        if device is None:
            device = "metal" if sys.platform == "darwin" else "host"
        inputs = _arguments.inputs(env, config)
        native, diagnostics = _native.open_allocator(inputs, _arguments.text("device", device))
        _diagnostics.report(_diagnostics.from_json(diagnostics))
        assert native is not None, "only an error leaves no allocator"
        self._native = native

    def allocate(self, size: SupportsIndex) -> Buffer:
        """Returns a buffer of `size` bytes, or raises `OutOfMemoryError`."""
        length = _arguments.count("size", size)
        return Buffer(self._native.allocate(length), length)

    def set_allocator_settings(self, settings: str) -> None:
        """Changes the keys named, as in "high_watermark_ratio:0.8". An error changes nothing."""
        diagnostics = self._native.set_allocator_settings(_arguments.text("settings", settings))
        _diagnostics.report(_diagnostics.from_json(diagnostics))

    def memory_stats(self) -> MemoryStats:
        """The statistics, all read at one moment."""
        return _stats.from_json(self._native.memory_stats())

    def reset_peak_stats(self) -> None:
        """Sets each peak to its current figure."""
        self._native.reset_peak_stats()

    def empty_cache(self) -> None:
        """Releases every heap that holds no buffer."""
        self._native.empty_cache()

    def __repr__(self) -> str:
        return f"<allocconf.Allocator on {self._native.device_name()}>"
