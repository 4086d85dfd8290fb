"""One shape for the memory statistics of every framework."""

import json
from collections.abc import Mapping
from typing import Any, Optional, TypedDict, Union, cast

from . import _arguments, _native


class MemoryStats(TypedDict):
    """What an allocator holds and has done. A figure that a platform lacks is `None`.

    Requested is what callers asked for, allocated adds rounding, and reserved is all that is held
    from the device. `usable_bytes` is how much the process may use: the lower of the two limits.
    """

    requested_bytes: Optional[int]
    peak_requested_bytes: Optional[int]
    allocated_bytes: Optional[int]
    peak_allocated_bytes: Optional[int]
    reserved_bytes: Optional[int]
    peak_reserved_bytes: Optional[int]
    device_allocated_bytes: Optional[int]
    stranded_bytes: Optional[int]
    set_aside_bytes: Optional[int]
    peak_set_aside_bytes: Optional[int]
    limit_bytes: Optional[int]
    reservable_limit_bytes: Optional[int]
    largest_allocation_bytes: Optional[int]
    largest_free_block_bytes: Optional[int]
    allocations: Optional[int]
    live_allocations: Optional[int]
    heaps_created: Optional[int]
    heaps_released: Optional[int]
    buffers_created: Optional[int]
    mapping_calls: Optional[int]
    fence_waits: Optional[int]
    allocation_retries: Optional[int]
    out_of_memory_errors: Optional[int]
    usable_bytes: Optional[int]


def normalize_stats(dump: Union[str, Mapping[str, Any], None]) -> MemoryStats:
    """Reads one device's statistics from JAX, TensorFlow, PyTorch, MLX or allocconf.

    `dump` is what the framework returned, or that as JSON or as Python prints it. Anything that is
    no such dump raises `ValueError`.
    """
    if dump is None or isinstance(dump, Mapping):
        dump = json.dumps(_arguments.json_value(dump), ensure_ascii=False)
    elif not isinstance(dump, str):
        raise _arguments.wrong_type("dump", "a str or a mapping", dump)
    return from_json(_native.read_stats(dump))


def from_json(figures: str) -> MemoryStats:
    return cast(MemoryStats, json.loads(figures))
