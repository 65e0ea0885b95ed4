"""Turns plain values into frozen dataclasses, with errors that name the key."""

import dataclasses
import difflib
import json
import math
import numbers
import os
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from ranking.core.errors import ConfigError

T = TypeVar("T")

# A field's metadata, for `plain`.
INLINE = {"plain": "inline"}  # its mapping's keys lie beside the other fields
NOT_STORED = {"plain": "left out"}

_NOUNS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


@dataclasses.dataclass(frozen=True)
class Bounds:
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None

    def admit(self, value: float) -> bool:
        return (
            (self.at_least is None or value >= self.at_least)
            and (self.above is None or value > self.above)
            and (self.at_most is None or value <= self.at_most)
            and (self.below is None or value < self.below)
        )

    def __str__(self) -> str:
        limits = ((name, limit) for name, limit in vars(self).items() if limit is not None)
        return ", ".join(f"{name.replace('_', ' ')} {limit}" for name, limit in limits)


class _MismatchError(Exception):
    pass


def build(cls: type[T], values: Any, prefix: str = "") -> T:
    """Checks a mapping, or an instance of `cls`, against the types of `cls`.

    A class whose keys depend on its values has a `from_values` that does so itself.
    """
    if isinstance(values, cls) and dataclasses.is_dataclass(values):
        values = {item.name: getattr(values, item.name) for item in dataclasses.fields(values)}
    if not isinstance(values, Mapping):
        raise ConfigError(f"{prefix.rstrip('.')} is {values!r}; expected a group of settings.")
    if from_values := getattr(cls, "from_values", None):
        return from_values(values, prefix)
    return cls(**checked_values(get_type_hints(cls, include_extras=True), values, prefix))


def checked_values(
    hints: Mapping[str, Any], values: Mapping[str, Any], prefix: str
) -> dict[str, Any]:
    checked = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if name not in hints:
            raise unknown_key(key, (prefix + known for known in hints))
        try:
            checked[name] = _convert(hints[name], value, key)
        except _MismatchError:
            shown = "null" if value is None else repr(value)
            raise ConfigError(f"{key} is {shown}; expected {_describe(hints[name])}.") from None
    return checked


def unknown_key(key: str, known: Iterable[str]) -> ConfigError:
    known = list(known)
    same_leaf = [name for name in known if name.split(".")[-1] == key.split(".")[-1]]
    close = same_leaf or difflib.get_close_matches(key, known, n=1)
    remedy = f"Did you mean {' or '.join(close)}?" if close else "--cfg job lists the keys."
    return ConfigError(f"unknown key {key}. {remedy}")


def plain(value: Any) -> Any:
    """Dataclasses and tuples as the dicts and lists that JSON and YAML would give back."""
    if dataclasses.is_dataclass(value):
        values: dict[str, Any] = {}
        for item in dataclasses.fields(value):
            if item.metadata == INLINE:
                values |= plain(getattr(value, item.name))
            elif item.metadata != NOT_STORED:
                values[item.name] = plain(getattr(value, item.name))
        return values
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, tuple | list) else value


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Plain values, with `change` applied to each text in them."""
    if isinstance(value, dict):
        return {name: with_texts(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `flatten`. A later group of keys takes the place of an earlier null."""
    values: dict[str, Any] = {}
    for key, value in flat.items():
        *groups, name = key.split(".")
        group = values
        for part in groups:
            group[part] = group.get(part) or {}
            group = group[part]
        group[name] = value
    return values


def _convert(hint: Any, value: Any, key: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return build(hint, value, f"{key}.")
    if origin in (Union, types.UnionType):
        for option in arguments:
            try:
                return _convert(option, value, key)
            except _MismatchError:
                continue
    elif origin is Annotated:
        converted = _convert(arguments[0], value, key)
        if arguments[1].admit(converted):
            return converted
    elif origin is Literal:
        if isinstance(value, str) and value in arguments:
            return value
    elif origin is tuple:
        if isinstance(value, list | tuple):
            return tuple(_convert(arguments[0], item, key) for item in value)
    elif origin is dict:
        if isinstance(value, Mapping) and _is_json(value):
            return plain(value)
    else:
        return _convert_scalar(hint, value)
    raise _MismatchError


def _is_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(plain(value), allow_nan=False)) == plain(value))
    except (TypeError, ValueError):
        return False


def _convert_scalar(hint: type, value: Any) -> Any:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if hint is float and is_number and math.isfinite(value):
        return float(value)
    if hint is int and is_number and math.isfinite(value) and value == int(value):  # also 1e6
        return int(value)
    if hint is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if hint is str and is_number and isinstance(value, int):  # a folder named 2024
        return str(value)
    if hint in (str, bool, type(None)) and isinstance(value, hint):
        return value
    raise _MismatchError


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        return " or ".join(_describe(option) for option in arguments)
    if origin is Annotated:
        return f"{_describe(arguments[0])} ({arguments[1]})"
    if origin is Literal:
        return " or ".join(arguments)
    if origin is tuple:
        return f"a list, each item {_describe(arguments[0])}"
    if origin is dict:
        return "names with plain values, such as {width:8}"
    return _NOUNS.get(hint, "null")


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    """(dotted key, value before, value now) for each that differs."""
    old, new = flatten(before), flatten(now)
    return [(key, old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]
