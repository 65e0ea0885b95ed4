"""What workers exchange."""

import numpy as np
import tensorflow as tf


def sum_across_workers(values: tf.Tensor) -> tf.Tensor:
    """Within a step, with its gradient."""
    context = tf.distribute.get_replica_context()
    return context.all_reduce("SUM", values) if context.num_replicas_in_sync > 1 else values


def concatenate_across_workers(rows: np.ndarray, strategy: tf.distribute.Strategy) -> np.ndarray:
    """Between steps: each worker's below those of the lower ranks. Their numbers may differ."""
    # With a marker row in front, as a gather of nothing from every worker crashes.
    marked = np.vstack([np.full((1, rows.shape[1]), np.nan), rows])
    own = strategy.experimental_distribute_values_from_function(lambda context: tf.constant(marked))
    joined = np.asarray(strategy.gather(own, axis=0))
    return np.asarray(joined[~np.isnan(joined[:, 0])])
