"""What the losses of models are made of."""

import tensorflow as tf

from ranking.core.network_contract import Mean

Outputs = dict[str, tf.Tensor]


def cross_entropy(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Of each row."""
    return tf.nn.softplus(logits) - targets * logits


def self_distillation(outputs: Outputs, labels: tf.Tensor, mean: Mean) -> tf.Tensor:
    """The logits learn from the labels, and the outputs `first` and `second` from the logits."""
    teacher = tf.stop_gradient(tf.sigmoid(outputs["logits"]))
    pupils = cross_entropy(outputs["first"], teacher) + cross_entropy(outputs["second"], teacher)
    return mean(cross_entropy(outputs["logits"], labels) + pupils)
