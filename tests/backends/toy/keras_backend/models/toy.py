import tensorflow as tf
from tf_keras import layers

from ranking.core.checkpoint import initializers
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.dropout import Dropout
from ranking.keras_backend.layers.first_order import FirstOrder
from ranking.keras_backend.layers.linear import Linear


class Model(layers.Layer):
    """logit(LayerNorm(Σₘ vectors Wₘᵀ)) + the first-order term."""

    def __init__(self, config, features):
        super().__init__()
        self.bottom, self.wide = Bottom(config, features), FirstOrder(features.num_dense, "wide")
        self.mix = self.add_weight("mix", (config.setting("mixers"), config.width, config.width))
        self.initializers = {"mix": initializers.matrix()}
        self.norm = LayerNorm(config.width, "norm")
        self.activation = layers.Activation(config.setting("output"))
        self.dropout = Dropout(config.setting("mix_dropout"), "dropout")
        self.logit = Linear(1, "logit")

    def call(self, dense, embeddings):
        vectors = self.bottom(dense, embeddings[:, :, :-1])
        x = self.activation(self.norm(tf.einsum("bfi,moi->bfo", vectors, self.mix)))
        return self.logit(self.bottom.flat(self.dropout(x)))[:, 0] + self.wide(dense, embeddings)


class LayerNorm(layers.Layer):
    def __init__(self, width, name):
        super().__init__(name=name)
        self.weight, self.bias = (
            self.add_weight("weight", [width]),
            self.add_weight("bias", [width]),
        )
        self.initializers = {"weight": initializers.ones, "bias": initializers.uniform(0, 0.1)}

    def call(self, x):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, self.bias, self.weight, 1e-5)
