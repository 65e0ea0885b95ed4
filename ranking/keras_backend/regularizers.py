"""Batch norm over the whole global batch without its padding, and dropout that a resume repeats."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.checkpoint.state import NORM_EPSILON, NORM_MOMENTUM
from ranking.core.kernels.hashing import key_of
from ranking.keras_backend.step_context import current_step


class BatchNorm(layers.Layer):
    """(x - mean) / sqrt(variance + ε) × scale + bias, all [B, width]."""

    def __init__(self, width: int, name: str) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)
        self.scale, self.bias, self.running_mean, self.running_variance = (
            self.add_weight(f"{name}/{part}", (width,), "float32", "zeros", trainable=is_trained)
            for part, is_trained in (
                ("scale", True),
                ("bias", True),
                ("running_mean", False),
                ("running_variance", False),
            )
        )

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        values = tf.cast(x, tf.float32)
        mean, variance = self.running_mean, self.running_variance
        if training:
            mean, variance = self._moments(values)
        factor = self.scale * tf.math.rsqrt(variance + NORM_EPSILON)
        return tf.cast(values * factor + (self.bias - mean * factor), x.dtype)

    def _moments(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        counted = tf.cast(current_step().weights > 0, tf.float32)[None]
        totals = _summed(tf.concat([(counted @ x)[0], tf.reduce_sum(counted, axis=1)], axis=0))
        count = tf.stop_gradient(totals[-1])
        mean = totals[:-1] / tf.maximum(count, 1)
        variance = _summed((counted @ tf.square(x - mean))[0]) / tf.maximum(count, 1)
        share = NORM_MOMENTUM * tf.cast(count > 1, tf.float32)
        unbiased = variance * count / tf.maximum(count - 1, 1)
        self.running_mean.assign_add(share * (mean - self.running_mean))
        self.running_variance.assign_add(share * (unbiased - self.running_variance))
        return mean, variance


def _summed(values: tf.Tensor) -> tf.Tensor:
    context = tf.distribute.get_replica_context()
    return context.all_reduce("SUM", values) if context.num_replicas_in_sync > 1 else values


class Dropout(layers.Layer):
    def __init__(self, rate: float, name: str) -> None:
        super().__init__(name=name)
        self.rate, self._key = rate, key_of(name)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return x
        seed = tf.stack([current_step().key, tf.constant(self._key, tf.int64)])
        return tf.nn.experimental.stateless_dropout(x, self.rate, seed)
