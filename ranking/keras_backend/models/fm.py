"""A factorization machine (Rendle, 2010)."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.first_order import FirstOrder
from ranking.keras_backend.layers.pairs import sum_of_pairs


class Model(layers.Layer):
    """A logistic regression, and the dot products of all pairs of vectors."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.wide = FirstOrder(features.num_dense, "wide", bias=True)

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        vectors = self.bottom(dense, embeddings[:, :, :-1])
        return self.wide(dense, embeddings) + sum_of_pairs(vectors)
