"""Validates arguments and converts them for the extension module."""

import numbers
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any, Optional, SupportsIndex, Union

Path = Union[str, "os.PathLike[str]"]
Config = Union[Path, Mapping[str, Any]]
_Setting = tuple[str, Union[str, list[str]]]

MAX_NESTING = 64


def wrong_type(name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {expected}, not {type(value).__name__}")


def os_text(name: str, value: object) -> str:
    """A string for the operating system. Its surrogates may stand for bytes that are not UTF-8."""
    if not isinstance(value, str):
        raise wrong_type(name, "a str", value)
    if b"\0" in os.fsencode(value):
        raise ValueError(f"{name} has a null character")
    return value


def text(name: str, value: object) -> str:
    checked = os_text(name, value)
    checked.encode()  # Refuses surrogates.
    return checked


def path(name: str, value: Path) -> str:
    return os_text(name, os.fsdecode(value))


def count(name: str, value: SupportsIndex) -> int:
    number = operator.index(value)
    if not 0 <= number < 1 << 64:
        raise ValueError(f"{name} must be from 0 to 2**64 - 1, but is {number}")
    return number


def inputs(
    env: Optional[Mapping[str, str]], config: Optional[Config]
) -> tuple[list[tuple[str, str]], Optional[str], list[_Setting]]:
    variables = _variables(os.environ.copy() if env is None else env)
    if config is None:
        return variables, None, []
    if isinstance(config, Mapping):
        return variables, None, list(_settings(config, ()))
    if isinstance(config, (str, bytes, os.PathLike)):
        return variables, path("config", config), []
    raise wrong_type("config", "a path or a mapping", config)


def _variables(env: Mapping[str, str]) -> list[tuple[str, str]]:
    if not isinstance(env, Mapping):
        raise wrong_type("env", "a mapping of variables", env)
    variables = [
        (os_text("a variable's name", name), os_text(f"env[{name!r}]", value))
        for name, value in env.items()
    ]
    # Windows looks names up in any letter case.
    return [(name.upper(), value) for name, value in variables] if os.name == "nt" else variables


def _settings(table: Mapping[str, Any], parents: tuple[str, ...]) -> Iterator[_Setting]:
    if len(parents) >= MAX_NESTING:
        raise ValueError(f"config nests deeper than the limit of {MAX_NESTING}")
    for name, value in table.items():
        parts = (*parents, text("a key of config", name))
        key = ".".join(parts)
        if isinstance(value, Mapping):
            yield from _settings(value, parts)
        elif isinstance(value, (list, tuple)):
            yield key, [_scalar(key, item) for item in value]
        elif value is not None:
            yield key, _scalar(key, value)


def _scalar(key: str, value: object) -> str:
    name = f"the value of {key!r}"
    numpy_kind = getattr(getattr(value, "dtype", None), "kind", None)
    if isinstance(value, bool) or (numpy_kind == "b" and getattr(value, "ndim", None) == 0):
        return str(value).lower()
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        # Through `float`, NumPy's float32 0.8 would become 0.800000011920929.
        return str(value) if numpy_kind == "f" else repr(float(value))
    if isinstance(value, os.PathLike):
        return text(name, os.fspath(value))
    if isinstance(value, str):
        return text(name, value)
    raise wrong_type(name, "a bool, a number, a str or a list of them", value)


def json_value(value: object, depth: int = 0) -> object:
    """`value` in JSON's types. NumPy's numbers and a dump's other fields are not among them."""
    if depth > MAX_NESTING:
        raise ValueError(f"the dump nests deeper than the limit of {MAX_NESTING}")
    if isinstance(value, Mapping):
        return {str(key): json_value(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, (list, tuple)):
        return [json_value(inner, depth + 1) for inner in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, numbers.Real) else str(value)
