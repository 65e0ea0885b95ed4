"""The readers' arguments, which are config keys without their groups."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar

from ranking.core.config.checks import checked_config
from ranking.core.config.settings import Config, DataConfig, FeaturesConfig
from ranking.core.config.typed import build

Columns = Sequence[int | str]
Sizes = int | Sequence[int]

_Group = TypeVar("_Group")


def group_of(cls: type[_Group], arguments: Mapping[str, Any]) -> _Group:
    """Of the arguments that are its keys. None stands for a key's default."""
    keys = {item.name for item in fields(cls)}  # type: ignore[arg-type]
    return build(cls, {k: v for k, v in arguments.items() if k in keys and v is not None})


def features_of(arguments: Mapping[str, Any]) -> FeaturesConfig:
    """A count that is given holds against the columns, even where it is the default."""
    counts = tuple(key for key in ("num_dense", "num_sparse") if arguments[key] is not None)
    return replace(group_of(FeaturesConfig, arguments), _named=counts)


def checked(data: DataConfig, features: FeaturesConfig) -> tuple[DataConfig, FeaturesConfig]:
    """As `train` checks and completes them."""
    config = checked_config(Config(data=data, features=features))
    return config.data, config.features
