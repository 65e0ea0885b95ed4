"""The bottom MLP."""

import numpy as np
import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.layers.mlp import Mlp


class Bottom(layers.Layer):
    """Makes the dense features one more embedding, MLP(dense): [B, D], [B, F, E] -> [B, 1 + F, E].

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
