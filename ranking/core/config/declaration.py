"""What a model's file in `configs/model/` says of it, read without Hydra or a framework."""

import functools
import operator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ranking.core.config import value_types
from ranking.core.config.folder import config_dir
from ranking.core.config.typed import build, checked_values
from ranking.core.errors import ConfigError

KEY = "_declares_"
CUSTOM = "custom"  # the name of a model that `model._target_` gives

_TYPES = {
    "Count": value_types.Count,
    "Size": value_types.Size,
    "Width": value_types.Width,
    "Positive": value_types.Positive,
    "NotNegative": value_types.NotNegative,
    "Share": value_types.Share,
    "Column": value_types.Column,
    "bool": bool,
    "None": type(None),
}


@dataclass(frozen=True)
class Declaration:
    """Its fields but the last are the keys under `_declares_`."""

    types: dict[str, Any] = field(default_factory=dict)  # of the model's own settings
    # Each id has a weight of its own, in one more column of its table. Or the setting that says so.
    first_order: bool | str = False
    second_vectors: tuple[str, ...] = ()  # settings whose columns get tables of twice the width
    equal_widths: bool = False  # of all tables
    ignores: tuple[str, ...] = ()  # shared settings that have no effect on it
    training_only: tuple[str, ...] = ()  # own settings in which `init_from` may differ
    divides: dict[str, Any] = field(default_factory=dict)  # a setting, and the widths it divides
    even: tuple[str, ...] = ()  # settings whose widths the model halves
    defaults: dict[str, Any] = field(default_factory=dict)  # the file's other keys

    def own_settings(self, given: dict[str, Any], prefix: str) -> dict[str, Any]:
        """All of them, checked, with the file's values for those that are not given."""
        hints = {name: _hint(written) for name, written in self.types.items()}
        return checked_values(hints, {name: self.defaults[name] for name in hints} | given, prefix)


_OF_CUSTOM = Declaration(ignores=("bottom_mlp", "top_mlp", "batch_norm", "dropout", "dense_init"))


def model_names() -> list[str]:
    return sorted(file.stem for file in (config_dir() / "model").glob("*.yaml"))


def declaration_of(name: object) -> Declaration:
    if name == CUSTOM:
        return _OF_CUSTOM
    if name not in model_names():
        shown = "null" if name is None else repr(name)
        expected = " or ".join([*model_names(), CUSTOM])
        raise ConfigError(f"model.name is {shown}; expected {expected}.")
    return _read(config_dir() / "model" / f"{name}.yaml")


def refuse_changed(declares: Any) -> None:
    """Hydra hands the key on like any other, so an override of it would silently do nothing."""
    given = build(Declaration, declares, f"model.{KEY}.")
    if not any(given == replace(declaration_of(name), defaults={}) for name in model_names()):
        raise ConfigError(f"model.{KEY} describes the model's code. Leave the key out.")


@functools.cache
def _read(file: Path) -> Declaration:
    import yaml  # only here, as workers get the declaration with their config

    defaults = yaml.safe_load(file.read_text("utf-8"))
    declaration = build(Declaration, defaults.pop(KEY, {}), f"{file}: {KEY}.")
    if defaults.pop("name", None) != file.stem:
        raise ConfigError(f"{file} must hold `name: {file.stem}`.")
    if lacking := declaration.types.keys() - defaults.keys():
        raise ConfigError(f"{file} gives a type, but no value, to {', '.join(sorted(lacking))}.")
    return replace(declaration, defaults=defaults)


def _hint(written: Any) -> Any:
    """From `Size`, `Width | None`, `[Width]` or `{one_of: [a, b]}`."""
    match written:
        case str() if all(name in _TYPES for name in written.split(" | ")):
            return functools.reduce(operator.or_, map(_TYPES.get, written.split(" | ")))
        case [item]:
            return tuple[_hint(item), ...]  # type: ignore[misc]
        case {"one_of": [*choices]}:
            return Literal[tuple(choices)]
    raise ConfigError(
        f"model.{KEY}.types has {written!r}; expected one of {', '.join(_TYPES)}, "
        "or A | B, [A] or {one_of: [a, b]}."
    )
