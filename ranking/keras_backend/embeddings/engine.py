"""What every engine is: all the tables, with their optimizer."""

from typing import Protocol

import tensorflow as tf

from ranking.core.checkpoint.state import State
from ranking.keras_backend.optimizers import Optimizer


class Engine(Protocol):
    """It takes ids [B, I], or flat ids with `lengths` [B, F].

    It knows of no other worker: each has a whole copy, which it updates with the global batch.
    """

    optimizer: Optimizer

    def pool(self, ids: tf.Tensor, lengths: tf.Tensor | None) -> tf.Tensor:
        """[B, F, E]. An id outside its table is passed over, and an empty bag gives zeros.

        The vectors of narrow tables are padded with zeros.
        """

    def update(self, ids: tf.Tensor, lengths: tf.Tensor | None, grads: tf.Tensor) -> None:
        """With the gradient of the pooled vectors."""

    def state(self) -> State: ...
