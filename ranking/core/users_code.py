"""Functions and classes that a config names."""

import importlib
import inspect
from typing import Any, TypeVar

from ranking.core.config import ModelConfig
from ranking.core.errors import ConfigError
from ranking.core.features import Features

T = TypeVar("T")


def build_users_model(config: ModelConfig, features: Features, base: type[T]) -> T:
    """Only a class of the framework's is ever called, whatever a stored run may name."""
    name = config._target_ or ""
    cls = import_target(name, "model._target_")
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise ConfigError(
            f"model._target_: {name} is not a subclass of {base.__module__.partition('.')[0]}'s "
            f"{base.__name__}. Check it, and that framework is the one it is written for."
        )
    sizes = {
        "num_dense": features.num_dense,
        "num_sparse": features.num_sparse,
        "embedding_dim": config.width,
    }
    try:
        call = inspect.signature(cls.__init__).bind(None, **sizes, **config.arguments or {})
    except TypeError as error:
        raise ConfigError(
            f"model._target_: {name} must take {', '.join(sizes)} and model.arguments ({error})."
        ) from None
    return cls(*call.args[1:], **call.kwargs)


def import_target(dotted_name: str, key: str) -> Any:
    module, _, name = dotted_name.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ConfigError(
            f"{key}: cannot import {dotted_name} ({error}). "
            "Give module.name, with the module on PYTHONPATH."
        ) from None


def check_logits(shape: tuple[int | None, ...], rows: int | None) -> None:
    if shape not in ((rows,), (rows, 1)):
        raise ConfigError(
            f"model._target_ gave the shape {list(shape)} for {rows} rows; expected [{rows}]."
        )
