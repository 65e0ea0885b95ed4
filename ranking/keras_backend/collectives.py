"""What workers exchange."""

import numpy as np
import tensorflow as tf

from ranking.core.batch import NO_ID


def sum_across_workers(values: tf.Tensor) -> tf.Tensor:
    """Within a step, with its gradient."""
    context = tf.distribute.get_replica_context()
    return context.all_reduce("SUM", values) if context.num_replicas_in_sync > 1 else values


def bags_of_all_workers(
    ids: tf.Tensor, lengths: tf.Tensor | None, grads: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor | None, tf.Tensor]:
    """Within a step: the global batch's bags, and the gradient of their pooled vectors."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return ids, lengths, grads
    gathered: list[tf.Tensor] = []

    def gather(own: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies(gathered):  # so that all workers gather in one order
            gathered.append(context.all_gather(tf.identity(own), axis=0))  # which gives it a device
        return gathered[-1]

    if lengths is None:
        return gather(ids), None, gather(grads)
    # The first bag gets one more entry, as a gather of nothing from every worker crashes.
    marked = tf.concat([[NO_ID], ids], axis=0)
    return gather(marked), gather(tf.tensor_scatter_nd_add(lengths, [[0, 0]], [1])), gather(grads)


def concatenate_across_workers(rows: np.ndarray, strategy: tf.distribute.Strategy) -> np.ndarray:
    """Between steps: each worker's below those of the lower ranks. Their numbers may differ."""
    # With a marker row in front, as a gather of nothing from every worker crashes.
    marked = np.vstack([np.full((1, rows.shape[1]), np.nan), rows])
    own = strategy.experimental_distribute_values_from_function(lambda context: tf.constant(marked))
    joined = np.asarray(strategy.gather(own, axis=0))
    return np.asarray(joined[~np.isnan(joined[:, 0])])
