"""Wraps the allocation functions of `torch.compile`, which bypass the dispatcher."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

_guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
_NAMES = [name for name in dir(_guards) if name.startswith("_empty_strided_")]


@contextlib.contextmanager
def reporting_to(track: Callable[[list[Any]], None]) -> Iterator[None]:
    def allocate(original: Callable[..., Any], *args: Any) -> Any:
        tensor = original(*args)
        track([tensor])
        return tensor

    originals = [getattr(_guards, name) for name in _NAMES]
    wrappers = [functools.partial(allocate, original) for original in originals]
    try:
        _rebind(originals, wrappers)
        yield
    finally:
        _rebind(wrappers, originals)


def _rebind(old: list[Any], new: list[Any]) -> None:
    for name, function in zip(_NAMES, new):
        setattr(_guards, name, function)
    if "torch._inductor.codecache" not in sys.modules:
        return
    # Generated modules bind these functions at import, and not all are in `sys.modules`.
    for names in gc.get_referrers(*old):
        if type(names) is dict:
            for name, before, after in zip(_NAMES, old, new):
                if names.get(name[1:]) is before:
                    names[name[1:]] = after
