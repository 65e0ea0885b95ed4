"""DCN-v2's cross layer."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.checkpoint.initializers import LinearInit
from ranking.keras_backend.layers.linear import Linear


class CrossLayer(layers.Layer):
    """x0 * (W x + b) + x, all [B, width]. With a rank, W is the product of two thin matrices."""

    def __init__(self, width: int, rank: int | None, init: LinearInit, name: str) -> None:
        super().__init__(name=name)
        self.down = Linear(rank, f"{name}.down", bias=False, init=init) if rank else None
        self.up = Linear(width, f"{name}.up", init=init)

    def call(self, x0: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        return x0 * self.up(x if self.down is None else self.down(x)) + x
