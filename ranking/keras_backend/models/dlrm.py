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
    """An MLP over the dense features' vector and the dot products of all pairs of vectors."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.interaction = DotInteraction()
        self.top = Mlp(config.top_mlp, "top", config)
        self.logit = Linear(1, name="logit")

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        if self.bottom.mlp is not None:
            x = self.interaction(self.bottom.mlp(dense), embeddings)
        else:
            x = self.interaction(embeddings[:, 0], embeddings[:, 1:])
        return self.logit(self.top(x))[:, 0]
