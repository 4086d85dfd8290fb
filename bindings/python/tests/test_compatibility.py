"""A program written against a released version keeps working.

`tests/data/released/VERSION/python.json` is what `describe` gave for that version, and never
changes. Later versions may add names, members, and parameters that have a default.
"""

import dataclasses
import inspect
import json
from pathlib import Path

import pytest

import allocconf

RELEASES = sorted((Path(__file__).parents[3] / "tests/data/released").glob("*/python.json"))
# These constructors take private objects, so only the package calls them.
PRIVATE_CONSTRUCTORS = {"Buffer.__init__", "Recording.__init__"}
PROTOCOLS = {"__init__", "__len__", "__enter__", "__exit__", "__str__"}


def parameters(function):
    return [
        [it.name, it.kind.name, None if it.default is it.empty else repr(it.default)]
        for it in inspect.signature(function).parameters.values()
    ]


def describe(package):
    """Maps each public name to its parameters, or to `None` if it is not a function."""
    names = {"__version__": None} if hasattr(package, "__version__") else {}
    for name in package.__all__:
        item = getattr(package, name)
        names[name] = parameters(item) if inspect.isfunction(item) else None
        if not inspect.isclass(item):
            continue
        names.update({f"{name} is {base.__name__}": None for base in item.__mro__[1:-1]})
        fields = getattr(item, "__annotations__", {})
        if dataclasses.is_dataclass(item):
            fields = [field.name for field in dataclasses.fields(item)]
        names.update({f"{name}.{field}": None for field in fields})
        for member, value in vars(item).items():
            if not member.startswith("_") or member in PROTOCOLS:
                names[f"{name}.{member}"] = parameters(value) if inspect.isfunction(value) else None
    return {name: value for name, value in names.items() if name not in PRIVATE_CONSTRUCTORS}


def accepts_old_calls(old, new):
    def positional(signature):
        return [it for it in signature if it[1].startswith("POSITIONAL")]

    added = [it for it in new if it not in old]
    return (
        all(it in new for it in old)
        and positional(new)[: len(positional(old))] == positional(old)
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def test_released_names_and_signatures_are_kept():
    current = describe(allocconf)
    assert RELEASES
    for release in RELEASES:
        released = json.loads(release.read_text())
        assert [name for name in released if name not in current] == []
        changed = [
            name
            for name, old in released.items()
            if old is not None and not accepts_old_calls(old, current[name] or [])
        ]
        assert changed == []


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        (lambda a, b=1, d=2, *, c=None, e=3: 0, True),
        (lambda a, d=2, b=1, *, c=None: 0, False),
        (lambda a, b=2, *, c=None: 0, False),
        (lambda a, b=1, *, c=None, e: 0, False),
        (lambda a, b=1, *, renamed=None: 0, False),
    ],
)
def test_only_optional_parameters_may_be_added(new, is_compatible):
    old = parameters(lambda a, b=1, *, c=None: 0)
    assert accepts_old_calls(old, parameters(new)) == is_compatible
