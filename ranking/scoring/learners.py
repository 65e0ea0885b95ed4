"""A checkpoint's model in either framework, importing only that one."""

from typing import Any

import numpy as np

from ranking.core.checkpoint import Checkpoint
from ranking.core.config import Config
from ranking.core.errors import DivergedError
from ranking.core.features import Features
from ranking.training.job import Worker
from ranking.training.learner import Learner


def load_learner(
    config: Config, features: Features, checkpoint: Checkpoint, worker: Worker
) -> Learner:
    """With several workers, each must call it, and a Torch worker loads only its own shards."""
    learner: Learner = empty_learner(config, features, worker)
    checkpoint.load(learner.state())
    return learner


def empty_learner(config: Config, features: Features, worker: Worker) -> Any:
    make = _torch_learner if config.framework == "torch" else _keras_learner
    return make(config, features, worker)


def _torch_learner(config: Config, features: Features, worker: Worker) -> Any:
    from ranking.torch_backend.loop import _device
    from ranking.torch_backend.step import TorchLearner

    if worker.threads:
        from ranking.cluster.torch_group import use_threads

        use_threads(worker.threads)
    return TorchLearner(config, features, _device(config.cluster.use_gpu), worker.count)


def _keras_learner(config: Config, features: Features, worker: Worker) -> Any:
    from ranking.keras_backend.fit import _choose_gpu
    from ranking.keras_backend.learner import KerasLearner
    from ranking.keras_backend.strategy import mirrored_strategy

    has_bf16 = _choose_gpu() if config.cluster.use_gpu else False
    is_bf16 = {"auto": has_bf16, "bf16": True, "fp32": False}[config.trainer.precision]
    if worker.count == 1:
        return KerasLearner(config, features, is_bf16)
    with mirrored_strategy().scope():
        return KerasLearner(config, features, is_bf16)


def probabilities(logits: np.ndarray, first_row: int) -> np.ndarray:
    """float32 [N]. `first_row` is for the message."""
    for row in np.flatnonzero(np.isnan(logits)):
        raise DivergedError(
            f"the prediction for row {first_row + row}, from 0, is not a number. Its dense values "
            "may be far larger than any in training."
        )
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float64))), np.float32)
