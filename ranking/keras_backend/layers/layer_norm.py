"""Layer norm."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.state import NORM_EPSILON


class LayerNorm(layers.Layer):
    """(x - mean) / sqrt(variance + ε) × scale + bias, along the last axis: [..., width]."""

    def __init__(self, width: int, name: str) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)
        self.scale = self.add_weight("scale", (width,))
        self.bias = self.add_weight("bias", (width,))
        self.initializers = {"scale": initializers.ones, "bias": initializers.zeros}

    def call(self, x: tf.Tensor) -> tf.Tensor:
        values = tf.cast(x, tf.float32)
        mean, variance = tf.nn.moments(values, [x.shape.rank - 1], keepdims=True)
        normed = (values - mean) * tf.math.rsqrt(variance + NORM_EPSILON)
        return tf.cast(normed * self.scale + self.bias, x.dtype)
