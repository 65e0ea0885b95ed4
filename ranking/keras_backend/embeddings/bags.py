"""A batch's ids, as a model gets them."""

import tensorflow as tf

from ranking.core.batch import NO_ID


def by_row(ids: tf.Tensor, lengths: tf.Tensor | None) -> tf.Tensor:
    """[B, I], or from flat ids [B, F, longest] padded with NO_ID."""
    if lengths is None:
        return zeros_for_no_ids(ids)
    is_used = tf.sequence_mask(lengths, tf.maximum(1, tf.reduce_max(lengths)))
    return tf.scatter_nd(tf.where(is_used), ids - NO_ID, tf.shape(is_used, tf.int64)) + NO_ID


def zeros_for_no_ids(ids: tf.Tensor) -> tf.Tensor:
    """In the rows of [B, I] that have none, so that padding may index a model's own table."""
    return tf.where(tf.reduce_any(ids != NO_ID, axis=1, keepdims=True), ids, 0)
