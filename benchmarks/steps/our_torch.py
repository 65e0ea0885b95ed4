"""The product's Torch step."""

from collections.abc import Sequence

import numpy as np
import torch

from benchmarks.steps.workload import Workload
from ranking.core.checkpoint.initial import initialize
from ranking.core.schedule import Rates
from ranking.core.system.machine import keep_freed_memory
from ranking.data.loading.to_torch import to_tensors
from ranking.torch_backend.cuda.copy_ahead import copied_ahead
from ranking.torch_backend.fall_back import Warn
from ranking.torch_backend.learner import TorchLearner


def _refuse(warning: str) -> None:
    raise RuntimeError(f"a fallback would be timed: {warning}")


class Ours:
    def __init__(self, work: Workload, warn: Warn = _refuse) -> None:
        keep_freed_memory()
        self._work = work
        self._device = torch.device("cuda" if work.config.cluster.use_gpu else "cpu")
        self._learner = TorchLearner(work.config, work.features, self._device, warn=warn)
        initialize(self._learner.state(), work.config)
        self._batches = [to_tensors(batch) for batch in work.batches]

    def train(self, numbers: Sequence[int]) -> list[float]:
        batches = (self._batches[number] for number in numbers)
        arriving = copied_ahead(batches, self._device) if self._device.type == "cuda" else batches
        rates = Rates(self._work.rate, self._work.rate)
        losses = [self._learner.step(batch, len(batch["label"]), rates) for batch in arriving]
        return [float(loss) for loss in losses]

    def logits(self, number: int) -> np.ndarray:
        return self._learner.predict(self._work.batches[number])


class DensePart(Ours):
    """A limit: the same step, with lookups that cost nothing and no update of the tables."""

    def __init__(self, work: Workload) -> None:
        super().__init__(work)
        tables = self._learner.model.embeddings
        shape = len(work.batches[0]["label"]), work.features.num_sparse, work.config.model.width
        pooled = torch.randn(shape, device=self._device) / 50
        vars(tables).update(pool=lambda *_: pooled.detach(), receive=lambda *_: None, _engines={})
