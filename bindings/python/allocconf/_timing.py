"""Whether a framework in this process has read its variables. Asking imports and starts nothing."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Optional

from ._diagnostics import Diagnostic


def too_late(target: str, changes: Mapping[str, Any]) -> list[Diagnostic]:
    """The diagnostics for making the `changes` that `_native.export` gave for `target` now."""
    module, startup, at_import = changes["module"], changes["startup"], changes["read_at_import"]
    if startup is None or sys.modules.get(module) is None:
        return []
    messages = [
        (late["severity"], f"`{name}` is set after `import {module}`, {late['outcome']}")
        for name, late in at_import.items()
        if name in changes["affected"]
    ]
    settings = [name for name in changes["affected"] if name not in at_import]
    has_started = _has_started(startup["probe"])
    if settings and has_started is not False:
        names = ", ".join(f"`{name}`" for name in dict.fromkeys(settings))
        message = (
            f"the change to {names} {'comes' if has_started else 'may come'} too late: "
            f"the variables are read once, when {startup['event']}"
        )
        messages.append(("warning", message))
    advice = f"call `allocconf.apply` before `import {module}`, in a new process or kernel"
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


def _has_started(probe: Optional[Sequence[str]]) -> Optional[bool]:
    """`None` if that cannot be known, as in a release whose private attributes have moved."""
    if probe is None:
        return None
    module, attributes = probe
    try:
        answer: Any = sys.modules[module]
        for name in attributes.split("."):
            answer = None if answer is None else getattr(answer, name)
        return bool(answer() if callable(answer) else answer)
    except (KeyError, AttributeError):
        return None
