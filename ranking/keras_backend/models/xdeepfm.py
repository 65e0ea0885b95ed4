"""xDeepFM (Lian et al., 2018)."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.first_order import FirstOrder
from ranking.keras_backend.layers.linear import Linear
from ranking.keras_backend.layers.mlp import Mlp


class Model(layers.Layer):
    """A compressed interaction network (CIN) beside a logistic regression and an MLP."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.wide = FirstOrder(features.num_dense, "wide")
        width, count = config.setting("cin_width"), config.setting("cin_layers")
        self.cin = [Linear(width, f"cin.{index}") for index in range(count)]
        self.cin_logit = Linear(1, "cin_logit", bias=False)
        self.top = Mlp(config.top_mlp, "top", config)
        self.logit = Linear(1, name="logit")

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        vectors = self.bottom(dense, embeddings[:, :, :-1])
        x = columns = tf.transpose(vectors, (0, 2, 1))  # [B, E, N]: a layer is then one product
        sums, (_, width, count) = [], columns.shape
        for layer in self.cin:
            pairs = columns[:, :, :, None] * x[:, :, None]
            x = layer(tf.reshape(pairs, (-1, width, count * x.shape[2])))
            sums.append(tf.reduce_sum(x, axis=1))
        deep = self.logit(self.top(self.bottom.flat(vectors)))
        return self.wide(dense, embeddings) + (self.cin_logit(tf.concat(sums, axis=1)) + deep)[:, 0]
