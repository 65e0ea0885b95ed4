"""What every engine is: all the tables, with their optimizer."""

from typing import Protocol

import tensorflow as tf

from ranking.core.checkpoint.state import State


class Engine(Protocol):
    """It takes ids [B, I], or flat ids with `lengths` [B, F]."""

    def pool(self, ids: tf.Tensor, lengths: tf.Tensor | None) -> tf.Tensor:
        """[B, F, E]. An id outside its table is passed over, and an empty bag gives zeros.

        The vectors of narrow tables are padded with zeros.
        """

    def gradient_sources(self, pooled: tf.Tensor) -> list[tf.Tensor | tf.Variable]:
        """What `update` needs the gradients of."""

    def update(self, ids: tf.Tensor, lengths: tf.Tensor | None, grads: list[tf.Tensor]) -> None: ...

    def state(self) -> State: ...
