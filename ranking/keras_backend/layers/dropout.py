"""Dropout that a resume repeats."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.kernels.hashing import key_of
from ranking.keras_backend.step_context import current_step


class Dropout(layers.Layer):
    """x ⊙ mask / (1 - rate), of any shape. The mask follows the seed, step, worker and name."""

    def __init__(self, rate: float, name: str) -> None:
        super().__init__(name=name)
        self.rate, self._key = rate, key_of(name)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and self.rate):
            return x
        seed = tf.stack([current_step().key, tf.constant(self._key, tf.int64)])
        return tf.nn.experimental.stateless_dropout(x, self.rate, seed)
