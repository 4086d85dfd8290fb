"""Findings, and the exceptions and warnings that carry them."""

import json
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Optional


@dataclass(frozen=True)
class Place:
    """A stretch of a file, a variable or a setting. It prints as `source:line:column`."""

    #: A path, a variable's name, or "config" for a setting in a mapping.
    source: str
    #: From 1.
    line: int
    #: In characters, from 1. In a variable it counts from the start of the value.
    column: int
    #: The text that is underlined.
    text: str

    def __str__(self) -> str:
        return f"{self.source}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Diagnostic:
    """One finding. It prints as the command shows it."""

    severity: Literal["error", "warning", "note"]
    #: Its kind, such as "unknown-key". A code keeps its name and meaning in every release.
    code: str
    #: The runtime that it is about.
    target: str
    message: str
    help: Optional[str]
    #: The offending text. A finding about a default has none.
    place: Optional[Place]
    #: All of it as text, with an excerpt and without colours.
    rendered: str = field(repr=False)
    #: The other places that have a part in it.
    related: tuple[Place, ...] = ()
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.rendered


class ConfigError(ValueError):
    """Settings were refused, and nothing was changed. At least one finding is an error."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class OutOfMemoryError(MemoryError):
    """An allocator refused a request, and is intact. The message has the cause and the figures."""


class ConfigWarning(UserWarning):
    """A setting is ignored, deprecated or dangerous."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        self.diagnostic = diagnostic
        super().__init__(diagnostic)


class DeprecatedSettingWarning(ConfigWarning, FutureWarning):
    """A setting still works, but has a replacement."""


class TooLateWarning(ConfigWarning):
    """A variable was changed after the framework had read it, or may have."""


_CATEGORIES = {"deprecated-variable": DeprecatedSettingWarning, "set-too-late": TooLateWarning}


def from_json(findings: str) -> list[Diagnostic]:
    return [
        Diagnostic(
            severity=finding["severity"],
            code=finding["code"],
            target=finding["target"],
            message=finding["message"],
            help=finding["help"],
            place=None if finding["source"] is None else _place(finding),
            rendered=finding["rendered"],
            related=tuple(map(_place, finding["related"])),
            notes=tuple(finding["notes"]),
        )
        for finding in json.loads(findings)
    ]


def _place(fields: dict[str, Any]) -> Place:
    return Place(fields["source"], fields["line"], fields["column"], fields["text"])


def report(findings: list[Diagnostic]) -> None:
    """Raises the errors, or else warns at the line that called our caller."""
    if any(finding.severity == "error" for finding in findings):
        raise ConfigError(findings)
    for finding in findings:
        # The command shows notes too. This one says that what the caller asked for did not happen.
        if finding.severity == "warning" or finding.code == "hidden-variable":
            warnings.warn(_CATEGORIES.get(finding.code, ConfigWarning)(finding), stacklevel=3)
