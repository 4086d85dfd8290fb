"""Whether a framework in this process has read its variables. Asking imports and starts nothing."""

import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Optional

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

_Severity = Literal["error", "warning"]
#: The settings that `import torch` itself reads, and what a later change comes to.
_READ_AT_IMPORT: dict[str, tuple[_Severity, str]] = {
    "backend": (
        "error",
        "which has already chosen one; the first CUDA allocation would fail an internal assertion",
    ),
    "PYTORCH_ENABLE_MPS_FALLBACK": ("warning", "which has already read it"),
}


def too_late(target: str, settings: list[str]) -> list[Diagnostic]:
    """The findings for changing `settings` of `target` now."""
    reader = _READERS.get(target)
    if reader is None or sys.modules.get(reader.module) is None:
        return []
    messages = [
        (severity, f"`{name}` is set after `import torch`, {outcome}")
        for name, (severity, outcome) in _READ_AT_IMPORT.items()
        if name in settings
    ]
    settings = [name for name in settings if name not in _READ_AT_IMPORT]
    has_read = _has_read(reader)
    if settings and has_read is not False:
        names = ", ".join(f"`{name}`" for name in dict.fromkeys(settings))
        message = (
            f"the change to {names} {'comes' if has_read else 'may come'} too late: "
            f"the variables are read once, when {reader.event}"
        )
        messages.append(("warning", message))
    advice = f"call `allocconf.apply` before `import {reader.module}`, in a new process or kernel"
    return [
        Diagnostic(
            severity=severity,
            code="set-too-late",
            target=target,
            message=message,
            help=advice,
            place=None,
            rendered=f"{severity}[set-too-late]: {target}: {message}\n  |\n  = help: {advice}",
        )
        for severity, message in messages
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
