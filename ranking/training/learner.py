"""What a framework supplies."""

from typing import Protocol

import numpy as np

from ranking.core.batch import Batch
from ranking.core.checkpoint.state import State


class Learner(Protocol):
    """A model with its optimizers, on one worker."""

    dense_parameters: int  # those that are trained, outside the tables

    def state(self) -> State: ...

    def predict(self, batch: Batch) -> np.ndarray:
        """Logits, float32 [B]."""

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Every worker's float64 [N, K] array, one below the other. N may differ."""
