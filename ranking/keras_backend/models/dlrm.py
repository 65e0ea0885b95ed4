"""DLRM (Naumov et al., 2019)."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.dot_interaction import DotInteraction
from ranking.keras_backend.layers.linear import Linear
from ranking.keras_backend.layers.mlp import Mlp


class Model(layers.Layer):
    """An MLP over the dense features' vector and the dot products of all pairs of vectors.

    With `self_interaction`, each vector's product with itself follows them.
    """

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.interaction = DotInteraction()
        self.has_squares = config.setting("self_interaction")
        self.top = Mlp(config.top_mlp, "top", config)
        self.logit = Linear(1, name="logit")

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        if self.bottom.mlp is not None:
            first, others = self.bottom.mlp(dense), embeddings
        else:
            first, others = embeddings[:, 0], embeddings[:, 1:]
        x = self.interaction(first, others)
        if self.has_squares:
            squares = (tf.reduce_sum(tf.square(each), 2) for each in (first[:, None], others))
            x = tf.concat([x, *(tf.cast(each, x.dtype) for each in squares)], axis=1)
        return self.logit(self.top(x))[:, 0]
