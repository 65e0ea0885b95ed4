"""The product's Keras step: the function that `model.fit` calls."""

from collections.abc import Sequence

import numpy as np

from benchmarks.steps.workload import Workload
from ranking.core.checkpoint.initial import initialize
from ranking.core.schedule import Rates
from ranking.core.system.machine import keep_freed_memory
from ranking.data.loading.to_keras import packed_dataset
from ranking.keras_backend.learner import KerasLearner


class Ours:
    def __init__(self, work: Workload) -> None:
        self._work, self._learner = work, KerasLearner(work.config, work.features)
        initialize(self._learner.state(), work.config)
        self._learner.prepare_step(len(work.batches[0]["label"]), Rates(work.rate, work.rate))
        self._batches = iter(packed_dataset(iter(work.batches)).cache().repeat())
        self._step = self._learner.model.make_train_function()

    def train(self, numbers: Sequence[int]) -> list[float]:
        """The numbers go round in order, as the data set does."""
        losses = [float(self._step(self._batches)["loss"]) for _ in numbers]
        keep_freed_memory()  # as after a run's first step
        return losses

    def logits(self, number: int) -> np.ndarray:
        return self._learner.predict(self._work.batches[number])
