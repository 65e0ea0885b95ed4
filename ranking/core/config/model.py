"""A model's settings: those that models share, and its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_type_hints

from ranking.core.config.declaration import (
    CUSTOM,
    KEY,
    Declaration,
    declaration_of,
    refuse_changed,
)
from ranking.core.config.typed import INLINE, build, checked_values, differences, plain, unknown_key
from ranking.core.config.value_types import NotNegative, Share, Size, Width
from ranking.core.errors import ConfigError
from ranking.core.features import Features

MatrixInit = Literal["glorot_uniform", "glorot_normal", "fan_in_uniform", "truncated_normal"]

# These fields apply only to the models whose YAML file names them.
_OPTIONAL = (
    *("cross_layers", "cross_rank", "structure", "concat_dense", "cross_init"),
    *("second_mlp", "gate_mlp", "fusion_heads"),
)
_TRAINING_ONLY = ("dropout", "embedding_init", "embedding_init_scale", "dense_init", "cross_init")


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    name: str = "dcn_v2"  # of a file in configs/model/, or "custom"
    embedding_dim: Width | tuple[Width, ...] = 16
    pooling: Literal["sum", "mean"] = "mean"
    embedding_init_scale: NotNegative = 0.02
    bottom_mlp: tuple[Width, ...] = (64,)
    top_mlp: tuple[Width, ...] = (128, 64)
    cross_layers: Size = 2
    cross_rank: Width | None = 64
    structure: Literal["stacked", "parallel"] = "parallel"
    concat_dense: bool = False
    second_mlp: tuple[Width, ...] = (64,)
    gate_mlp: tuple[Width, ...] = (64,)
    fusion_heads: Size = 4
    batch_norm: bool = False
    dropout: Share = 0.0
    embedding_init: Literal["uniform", "positive", "normal", "by_rows", "by_width"] = "uniform"
    dense_init: MatrixInit = "glorot_uniform"
    cross_init: MatrixInit = "glorot_uniform"
    _target_: str | None = None
    arguments: dict[str, Any] | None = None
    # Those that the model's YAML file declares. In files and overrides they lie beside the others.
    own_settings: dict[str, Any] = field(default_factory=dict, hash=False, metadata=INLINE)

    @classmethod
    def from_values(cls, values: Mapping[str, Any], prefix: str) -> "ModelConfig":
        """For `build`, as the keys that a model takes depend on its name."""
        given, hints = dict(values), get_type_hints(cls, include_extras=True)
        if KEY in given:
            refuse_changed(given.pop(KEY))
        declaration = declaration_of(given.get("name", cls.name))
        if taken := sorted(declaration.types.keys() & hints.keys()):
            raise ConfigError(f"model.{taken[0]} is shared, so no model may declare its type.")
        shared = checked_values(hints, {k: v for k, v in given.items() if k in hints}, prefix)
        own = shared.pop("own_settings", {}) | {k: v for k, v in given.items() if k not in hints}
        if unknown := [key for key in own if key not in declaration.types]:
            known = (*plain(cls()), *declaration.types)
            raise unknown_key(f"{prefix}{unknown[0]}", (prefix + key for key in known))
        model = cls(**shared, own_settings=declaration.own_settings(own, prefix))
        vars(model)["declaration"] = declaration
        return model

    @cached_property
    def declaration(self) -> Declaration:
        """It travels with a pickled config, since a cluster's nodes may have no `configs/`."""
        return declaration_of(self.name)

    def setting(self, name: str) -> Any:
        """The value of one of the model's own settings."""
        return self.declaration.own_settings(self.own_settings, "model.")[name]

    def used_settings(self) -> dict[str, Any]:
        """Those that have an effect on this model, as plain values."""
        declaration = self.declaration
        unused = {*_OPTIONAL} - declaration.defaults.keys() | {*declaration.ignores}
        values = plain(self) | {name: plain(self.setting(name)) for name in declaration.types}
        return {name: value for name, value in values.items() if name not in unused}

    def is_training_only(self, name: str) -> bool:
        """Weights can be taken over from a model that differs in such a setting."""
        return name in _TRAINING_ONLY or name in self.declaration.training_only

    @property
    def title(self) -> str:
        return self._target_.rpartition(".")[2] if self._target_ else self.name

    @property
    def width(self) -> int:
        """Of the vectors that interact: the widest table's."""
        widths = 0 if "embedding_dim" in self.declaration.ignores else self.embedding_dim
        return widths if isinstance(widths, int) else max(widths)

    @property
    def has_first_order(self) -> bool:
        """Each id then has a weight of its own, in one more column of its table."""
        declared = self.declaration.first_order
        return bool(self.setting(declared) if isinstance(declared, str) else declared)

    def table_widths(self, count: int) -> tuple[int, ...]:
        if self.width and isinstance(self.embedding_dim, tuple):
            return self.embedding_dim
        return (self.width + self.has_first_order,) * count

    def stored_widths(self, features: Features) -> tuple[int, ...]:
        """`table_widths`, with the second vectors of the columns that the settings choose."""
        keys, widths = self.declaration.second_vectors, self.table_widths(features.num_sparse)
        doubled = {at for key in keys for at in self.columns(key, features)}
        widths = tuple(2 * width if at in doubled else width for at, width in enumerate(widths))
        return (max(widths),) * len(widths) if features.is_shared else widths

    def embedding_parameters(self, features: Features) -> int:
        shapes = zip(features.table_sizes, self.stored_widths(features), strict=False)
        return sum(rows * width for rows, width in shapes)

    def columns(self, name: str, features: Features) -> list[int]:
        """The sparse features that one of the model's own settings lists, by name or number."""
        known: dict[int | str, int] = {column: at for at, column in enumerate(features.names)}
        known.update({at: at for at in range(features.num_sparse)})
        if unknown := [column for column in self.setting(name) if column not in known]:
            names = f", or one of {', '.join(features.names)}" if features.names else ""
            raise ConfigError(
                f"model.{name} has {unknown[0]!r}, which is no sparse feature. "
                f"Give a number from 0 to {features.num_sparse - 1}{names}."
            )
        return [known[column] for column in self.setting(name)]


def checked_model(model: ModelConfig) -> ModelConfig:
    """Refuses settings that contradict each other, or the model's declaration."""
    if model._target_:
        model = replace(model, name=CUSTOM, own_settings={})
    elif model.name == CUSTOM or model.arguments:
        raise ConfigError("a model of your own needs model._target_, its module.Class.")
    if isinstance(model.embedding_dim, tuple):
        if not model.embedding_dim:
            raise ConfigError("model.embedding_dim is empty; expected a width for each table.")
        if model.declaration.equal_widths or model.has_first_order:
            raise ConfigError(
                f"model.embedding_dim is a list, but the vectors of {model.name} must "
                "be equally wide. Give one width, or use model=dcn_v2."
            )
    values = model.used_settings()
    for divisor, keys in model.declaration.divides.items():
        for key in keys:
            _check_divides(divisor, key, values)
    for key in model.declaration.even:
        if any(width % 2 for width in _as_list(values[key])):
            raise ConfigError(
                f"model.{key} is {values[key]}; expected even widths, as {model.name} halves them."
            )
    return model


def model_differences(stored: Mapping[str, Any], model: ModelConfig) -> list[tuple[str, Any, Any]]:
    """Of the settings that both use. One that `stored` predates had its default then."""
    before, now = build(ModelConfig, stored, "model.").used_settings(), model.used_settings()
    before = {key: value for key, value in before.items() if key in now}
    return differences({"model": before}, {"model": {key: now[key] for key in before}})


def _as_list(widths: int | list[int]) -> list[int]:
    return widths if isinstance(widths, list) else [widths]


def _check_divides(divisor: str, key: str, values: dict[str, Any]) -> None:
    is_list, widths = isinstance(values[key], list), _as_list(values[key])
    if not widths or widths[-1] % values[divisor]:
        raise ConfigError(
            f"model.{key} is {values[key]}; expected {'a last' if is_list else 'a'} width that "
            f"model.{divisor}={values[divisor]} divides."
        )
