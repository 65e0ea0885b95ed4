"""Batch norm over the whole global batch, without its padding."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.state import NORM_EPSILON, NORM_MOMENTUM
from ranking.keras_backend.collectives import sum_across_workers
from ranking.keras_backend.step_context import current_step


class BatchNorm(layers.Layer):
    """(x - mean) / sqrt(variance + ε) × scale + bias, all [B, width]."""

    def __init__(self, width: int, name: str) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)
        self.scale = self.add_weight("scale", (width,))
        self.bias = self.add_weight("bias", (width,))
        self.running_mean = self.add_weight("running_mean", (width,), trainable=False)
        self.running_variance = self.add_weight("running_variance", (width,), trainable=False)
        self.initializers = initializers.of_batch_norm()

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        values = tf.cast(x, tf.float32)
        mean, variance = self.running_mean, self.running_variance
        if training:
            mean, variance = self._moments(values)
        factor = self.scale * tf.math.rsqrt(variance + NORM_EPSILON)
        return tf.cast(values * factor + (self.bias - mean * factor), x.dtype)

    def _moments(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        counted = tf.cast(current_step().weights > 0, tf.float32)[None]
        own = tf.concat([(counted @ x)[0], tf.reduce_sum(counted, axis=1)], axis=0)
        totals = sum_across_workers(own)
        count = tf.stop_gradient(totals[-1])
        mean = totals[:-1] / tf.maximum(count, 1)
        variance = sum_across_workers((counted @ tf.square(x - mean))[0]) / tf.maximum(count, 1)
        share = NORM_MOMENTUM * tf.cast(count > 1, tf.float32)
        unbiased = variance * count / tf.maximum(count - 1, 1)
        self.running_mean.assign_add(share * (mean - self.running_mean))
        self.running_variance.assign_add(share * (unbiased - self.running_variance))
        return mean, variance
