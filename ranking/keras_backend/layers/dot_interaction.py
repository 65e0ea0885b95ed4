"""DLRM's interaction."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_keras import layers

from ranking.core.kernels.embedding import empty_aligned
from ranking.core.kernels.interaction import interact, interaction_gradients
from ranking.keras_backend.step_context import current_step
from ranking.keras_backend.threads import call_kernels


class DotInteraction(layers.Layer):
    """The first vector, and then the dot product of each pair of vectors i > j, row by row.

    [B, E], [B, N - 1, E] -> [B, E + N(N-1)/2].
    """

    def __init__(self) -> None:
        super().__init__(autocast=False)

    def call(self, first: tf.Tensor, others: tf.Tensor, training: bool = False) -> tf.Tensor:
        if training and current_step().uses_kernels:
            return _fused_interaction(tf.cast(first, tf.float32), tf.cast(others, tf.float32))
        vectors = tf.concat([first[:, None], tf.cast(others, first.dtype)], axis=1)
        count = vectors.shape[1]
        rows, columns = np.tril_indices(count, k=-1)
        products = tf.reshape(tf.matmul(vectors, vectors, transpose_b=True), (-1, count * count))
        pairs = tf.gather(products, (rows * count + columns).astype(np.int32), axis=1)
        return tf.concat([first, pairs], axis=1)


@tf.custom_gradient
def _fused_interaction(first: tf.Tensor, others: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """The same in the compiled CPU kernels."""
    _, count, width = others.shape
    columns = width + count * (count + 1) // 2

    def forward(first: np.ndarray, others: np.ndarray) -> np.ndarray:
        result = empty_aligned(len(first), columns)
        interact(first, others, result)
        return result

    def backward(first: np.ndarray, others: np.ndarray, grads: np.ndarray) -> list[np.ndarray]:
        results = [empty_aligned(*first.shape), empty_aligned(*others.shape)]
        interaction_gradients(first, others, grads, *results)
        return results

    def gradient(grads: tf.Tensor) -> list[tf.Tensor]:
        return call_kernels(backward, [first, others, grads], [first.shape, others.shape])

    return call_kernels(forward, [first, others], [(None, columns)])[0], gradient
