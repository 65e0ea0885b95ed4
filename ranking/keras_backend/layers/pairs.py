"""A factorization machine's interaction."""

import tensorflow as tf


def sum_of_pairs(vectors: tf.Tensor) -> tf.Tensor:
    """Of the dot products of all pairs of vectors: [B, N, E] -> [B]."""
    squares = tf.square(tf.reduce_sum(vectors, 1)) - tf.reduce_sum(tf.square(vectors), 1)
    return tf.reduce_sum(squares, axis=1) / 2
