"""Functions and classes that a config names."""

import importlib
import inspect
import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ranking.core.config.settings import Config, ModelConfig
from ranking.core.errors import ConfigError
from ranking.core.features import Features

T = TypeVar("T")

_KERAS_BACKEND = "KERAS_BACKEND"


def build_users_model(config: ModelConfig, features: Features, base: type[T], framework: str) -> T:
    """Only a class of the framework's is ever called, whatever a stored run may name."""
    name = config._target_ or ""
    cls = import_model(name, framework)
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


def import_model(dotted_name: str, framework: str) -> Any:
    with importing_for(framework):
        cls = import_target(dotted_name, "model._target_")
    if framework != "torch" and is_keras_3(cls):
        raise ConfigError(
            f"model._target_: {dotted_name} is written in Keras 3, which runs on Torch here. "
            "Set framework=torch; framework=keras takes a layer of tf_keras."
        )
    return cls


def is_keras_3(cls: object) -> bool:
    return any(base.__module__.startswith("keras.") for base in getattr(cls, "__mro__", ()))


@contextmanager
def importing_for(framework: str) -> Iterator[None]:
    """Keras 3 takes its backend from the environment, once, when a user's module imports it."""
    if framework != "torch":
        yield
        return
    backend = os.environ.get(_KERAS_BACKEND)
    os.environ[_KERAS_BACKEND] = "torch"
    try:
        yield
    finally:
        os.environ.pop(_KERAS_BACKEND, None)
        if backend is not None:
            os.environ[_KERAS_BACKEND] = backend


@contextmanager
def seeded_python(seed: int) -> Iterator[None]:
    """Keras's initializers take their seeds from `random`, and all workers must start alike."""
    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def import_target(dotted_name: str, key: str) -> Any:
    module, _, name = dotted_name.rpartition(".")
    search_also(os.getcwd())
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ConfigError(
            f"{key}: cannot import {dotted_name} ({error}). "
            "Give module.name, with the module in the current folder or on PYTHONPATH."
        ) from None


def search_also(folder: str) -> None:
    """Last, so that no file there takes the place of a library."""
    if folder not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()


def named_code(config: Config) -> dict[str, str]:
    """By key."""
    names = {"model._target_": config.model._target_, "data.collate_fn": config.data.collate_fn}
    return {key: name for key, name in names.items() if name}


def code_notice(run_dir: object, config: Config) -> str:
    names = " and ".join(f"{key}={name}" for key, name in named_code(config).items())
    return f"the run {run_dir} names code, which is imported and run to use it: {names}."


def source_of(dotted_name: str) -> list[Path]:
    """The file or package of an imported function or class, unless it is an installed library's."""
    module = sys.modules.get(dotted_name.partition(".")[0])
    paths = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    return [Path(path) for path in paths if path and "site-packages" not in Path(path).parts]


def code_folders(config: Config) -> list[str]:
    """Where the code that it names was found, once that has been imported."""
    sources = (source for name in named_code(config).values() for source in source_of(name))
    return sorted({str(source.parent) for source in sources})
