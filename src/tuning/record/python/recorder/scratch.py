"""Measures what a CPU kernel allocates and frees before it returns, with PyTorch's profiler."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import Any

import torch

#: Anything smaller is mostly a number that was wrapped in a tensor.
_SMALLEST_BYTES = 1024


def _config() -> Any:
    """Asks for memory events from the older profiler, which starts in microseconds."""
    try:
        profiler = torch._C._profiler
        shapes, memory, stack, flops, modules = False, True, False, False, False
        options = shapes, memory, stack, flops, modules, profiler._ExperimentalConfig()
        config = profiler.ProfilerConfig(profiler.ProfilerState.CPU, *options)
    except (AttributeError, TypeError):
        return None
    return config if hasattr(torch.autograd, "_enable_profiler_legacy") else None


_CONFIG = _config()


@functools.cache
def may_have_scratch(operator: Any) -> bool:
    # The profiler complains when older memory is freed, as by `resize_` or a custom kernel.
    return (
        _CONFIG is not None
        and operator.namespace == "aten"
        and not (operator._schema.is_mutable or operator.is_view)
        and torch.Tag.pointwise not in operator.tags
    )


def measure(function: Callable[..., Any], *args: Any) -> tuple[Any, list[int]]:
    """Returns the result, and the sizes allocated (positive) and freed (negative), in order."""
    autograd = torch.autograd
    if autograd._profiler_enabled() or autograd.profiler._is_profiler_enabled:
        # Only one profiler can run, and the script's has priority.
        return function(*args), []
    was_collecting, threads = gc.isenabled(), []
    try:
        gc.disable()
        autograd._enable_profiler_legacy(_CONFIG)
        result = function(*args)
    finally:
        try:
            if autograd._profiler_enabled():
                threads = autograd._disable_profiler_legacy()
        finally:
            if was_collecting:
                gc.enable()
    sizes = (event.cpu_memory_usage() for events in threads for event in events)
    return result, [size for size in sizes if abs(size) >= _SMALLEST_BYTES]
