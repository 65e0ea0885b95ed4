"""Logistic regression."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.layers.first_order import FirstOrder


class Model(layers.Layer):
    """A weight for each id and dense feature. Its tables are one column wide."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.wide = FirstOrder(features.num_dense, "wide", bias=True)

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        return self.wide(dense, embeddings)
