"""A checkpoint's model in either framework, importing only that one."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ranking.core.checkpoint.files import Checkpoint
from ranking.core.config.settings import Config
from ranking.core.errors import DivergedError
from ranking.core.features import Features
from ranking.training.job import Worker
from ranking.training.learner import Learner


def load_learner(
    config: Config,
    features: Features,
    checkpoint: Checkpoint,
    worker: Worker,
    warn: Callable[[str], None] = warnings.warn,
) -> Learner:
    """With several workers, each must call it, and a Torch worker loads only its own shards."""
    learner: Learner = empty_learner(config, features, worker, warn)
    checkpoint.load_model(learner.state())
    return learner


def empty_learner(
    config: Config, features: Features, worker: Worker, warn: Callable[[str], None] = warnings.warn
) -> Any:
    if config.framework == "torch":
        from ranking.torch_backend import loop as torch_loop

        return torch_loop.start_learner(config, features, worker, warn)
    from ranking.keras_backend import loop as keras_loop

    return keras_loop.start_learner(config, features, worker)


def probabilities(logits: np.ndarray, first_row: int) -> np.ndarray:
    """float32 [N]. `first_row` is for the message."""
    if np.isnan(logits).any():
        row = np.isnan(logits).argmax()
        raise DivergedError(
            f"the prediction for row {first_row + row}, from 0, is not a number. Its dense values "
            "may be far larger than any in training."
        )
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float64))), np.float32)
