"""Wide & Deep (Cheng et al., 2016), without its hand-made crosses."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.layers.first_order import FirstOrder
from ranking.keras_backend.layers.linear import Linear
from ranking.keras_backend.layers.mlp import Mlp


class Model(layers.Layer):
    """A logistic regression beside an MLP over the dense features and the vectors."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.wide = FirstOrder(features.num_dense, "wide")
        self.width = features.num_sparse * config.width
        self.top = Mlp(config.top_mlp, "top", config)
        self.logit = Linear(1, name="logit")

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        vectors = tf.cast(tf.reshape(embeddings[:, :, :-1], (-1, self.width)), dense.dtype)
        deep = self.logit(self.top(tf.concat([dense, vectors], axis=1)))[:, 0]
        return self.wide(dense, embeddings) + deep
