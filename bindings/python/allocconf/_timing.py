"""Whether a framework in this process has read its variables. Asking imports and starts nothing."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Optional

from ._diagnostics import Diagnostic


class _Reader(NamedTuple):
    module: str
    #: What reads the variables, once.
    event: str
    #: The module that knows whether that has happened, and the question. `None` if none does.
    probe: Optional[tuple[str, Callable[[Any], object]]]


_READERS = {
    "pytorch-cuda": _Reader(
        "torch", "PyTorch starts CUDA", ("torch.cuda", lambda cuda: cuda.is_initialized())
    ),
    # Each function that would tell starts the allocator itself.
    "pytorch-mps": _Reader("torch", "PyTorch first uses MPS", None),
    "jax": _Reader(
        "jax",
        "JAX starts its backend",
        ("jax._src.xla_bridge", lambda bridge: bridge._backends),
    ),
    "tensorflow": _Reader(
        "tensorflow",
        "TensorFlow creates its devices",
        (
            "tensorflow.python.eager.context",
            lambda eager: eager._context is not None and eager._context._initialized,
        ),
    ),
}


def too_late(target: str, settings: list[str]) -> list[Diagnostic]:
    """The findings for changing `settings` of `target` now."""
    reader = _READERS.get(target)
    if reader is None or sys.modules.get(reader.module) is None:
        return []
    messages = []
    if target == "pytorch-cuda" and "backend" in settings:
        settings = [name for name in settings if name != "backend"]
        messages.append(
            "`backend` is set after `import torch`, which has already chosen one; "
            "the first CUDA allocation will fail an internal assertion"
        )
    has_read = _has_read(reader)
    if settings and has_read is not False:
        names = ", ".join(f"`{name}`" for name in dict.fromkeys(settings))
        messages.append(
            f"the change to {names} {'comes' if has_read else 'may come'} too late: "
            f"the variables are read once, when {reader.event}"
        )
    advice = f"call `allocconf.apply` before `import {reader.module}`, in a new process or kernel"
    return [
        Diagnostic(
            severity="warning",
            code="set-too-late",
            target=target,
            message=message,
            help=advice,
            place=None,
            rendered=f"warning[set-too-late]: {target}: {message}\n  |\n  = help: {advice}",
        )
        for message in messages
    ]


def _has_read(reader: _Reader) -> Optional[bool]:
    """`None` if there is no telling, as in a release whose private parts have moved."""
    if reader.probe is None:
        return None
    module, ask = reader.probe
    try:
        return bool(ask(sys.modules[module]))
    except (KeyError, AttributeError):
        return None
