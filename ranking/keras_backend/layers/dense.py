"""The dense layers that the models share. A `Dense` layer's name is its name in a checkpoint."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tf_keras import layers

from ranking.core.config.settings import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.embeddings.fused_cpu import fused_interaction
from ranking.keras_backend.regularizers import BatchNorm, Dropout
from ranking.keras_backend.step_context import current_step


class Mlp(layers.Layer):
    """Dense layers, each followed by a ReLU: [B, width] -> [B, sizes[-1]].

    Given a config, with its batch norm before each ReLU and its dropout after.
    """

    def __init__(self, sizes: Sequence[int], name: str, config: ModelConfig | None = None) -> None:
        super().__init__(name=name)
        self.hidden = []
        for index, size in enumerate(sizes):
            own = f"{name}.{index}"
            if config and config.batch_norm:
                linear = layers.Dense(size, use_bias=False, name=own)
                self.hidden += [linear, BatchNorm(size, f"{own}.norm"), layers.ReLU()]
            else:
                self.hidden.append(layers.Dense(size, "relu", name=own))
            if config and config.dropout:
                self.hidden.append(Dropout(config.dropout, f"{own}.dropout"))

    def call(self, x: tf.Tensor) -> tf.Tensor:
        for layer in self.hidden:
            x = layer(x)
        return x


class Bottom(layers.Layer):
    """Makes the dense features one more embedding: [B, D], [B, F, E] -> [B, 1 + F, E].

    With no dense features it adds none.
    """

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.mlp = Mlp((*config.bottom_mlp, config.width), "bottom") if features.num_dense else None
        self.columns = np.array(features.used_columns(config.embedding_dim), np.int32)
        self.flat_width, self.padded_width = len(self.columns), features.num_vectors * config.width

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        embeddings = tf.cast(embeddings, self.compute_dtype)
        if self.mlp is None:
            return embeddings
        return tf.concat([self.mlp(dense)[:, None], embeddings], axis=1)

    def flat(self, vectors: tf.Tensor) -> tf.Tensor:
        """Its vectors side by side, without the padding of narrow tables: [B, flat_width]."""
        x = tf.reshape(vectors, (-1, self.padded_width))
        return x if self.flat_width == self.padded_width else tf.gather(x, self.columns, axis=1)


class DotInteraction(layers.Layer):
    """The first vector, and then the dot product of each pair of vectors i > j, row by row.

    [B, E], [B, N - 1, E] -> [B, E + N(N-1)/2].
    """

    def __init__(self) -> None:
        super().__init__(autocast=False)

    def call(self, first: tf.Tensor, others: tf.Tensor, training: bool = False) -> tf.Tensor:
        if training and current_step().uses_kernels:
            return fused_interaction(tf.cast(first, tf.float32), tf.cast(others, tf.float32))
        vectors = tf.concat([first[:, None], tf.cast(others, first.dtype)], axis=1)
        count = vectors.shape[1]
        rows, columns = np.tril_indices(count, k=-1)
        products = tf.reshape(tf.matmul(vectors, vectors, transpose_b=True), (-1, count * count))
        pairs = tf.gather(products, (rows * count + columns).astype(np.int32), axis=1)
        return tf.concat([first, pairs], axis=1)


class CrossLayer(layers.Layer):
    """x0 * (W x + b) + x, all [B, width]. With a rank, W is the product of two thin matrices."""

    def __init__(self, width: int, rank: int | None, name: str) -> None:
        super().__init__(name=name)
        self.down = layers.Dense(rank, use_bias=False, name=f"{name}.down") if rank else None
        self.up = layers.Dense(width, name=f"{name}.up")

    def call(self, x0: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        return x0 * self.up(x if self.down is None else self.down(x)) + x


class FirstOrder(layers.Layer):
    """A weight for each dense feature, and each id's own in its table's last column: -> [B]."""

    def __init__(self, num_dense: int) -> None:
        super().__init__()
        self.dense = layers.Dense(1, use_bias=False, name="wide.dense") if num_dense else None

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        total = tf.reduce_sum(tf.cast(embeddings[:, :, -1], self.compute_dtype), axis=1)
        return total if self.dense is None else total + self.dense(dense)[:, 0]
