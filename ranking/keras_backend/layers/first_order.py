"""The logistic regression within a model."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.checkpoint import initializers
from ranking.keras_backend.layers.linear import Linear


class FirstOrder(layers.Layer):
    """dense · w + the sum of the ids' own weights (+ b): [B, D], [B, F, E + 1] -> [B].

    Those are the tables' last column, which a model gets by declaring `first_order`.
    """

    def __init__(self, num_dense: int, name: str, bias: bool = False) -> None:
        super().__init__(name=name)
        # No layer follows that could undo a random start.
        self.dense = Linear(1, f"{name}.dense", bias=False, init="zeros") if num_dense else None
        self.bias = self.add_weight("bias", (1,)) if bias else None
        self.initializers = {"bias": initializers.zeros} if bias else {}

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        total = tf.reduce_sum(tf.cast(embeddings[:, :, -1], self.compute_dtype), axis=1)
        if self.bias is not None:
            total += self.bias
        return total if self.dense is None else total + self.dense(dense)[:, 0]
