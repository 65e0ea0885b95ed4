"""The compiled CPU kernels as operations in a training graph.

TensorFlow's own would find the distinct ids on one thread, and copy their rows several times.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ranking.core.checkpoint.state import State, StateTensor, slot_widths, split_tables
from ranking.core.config.settings import Config
from ranking.core.features import Features, offsets_of, sizes_by_width
from ranking.core.kernels import embedding
from ranking.core.kernels.embedding import empty_aligned
from ranking.core.kernels.interaction import interact, interaction_gradients
from ranking.core.kernels.jit import set_kernel_threads
from ranking.core.system.machine import usable_cores


class CpuTables:
    """Like `Embeddings`, but in NumPy's memory, and with their optimizer."""

    def __init__(self, config: Config, features: Features) -> None:
        self._features, self._optimizer = features, config.optimizer.embedding
        self._is_mean = config.model.pooling == "mean"
        widths = config.model.table_widths(features.num_sparse)
        self._width, self._sizes = max(widths), sizes_by_width(features.vocab_sizes, widths)
        self._arrays = {
            width: {
                f":{slot}" if slot else "": empty_aligned(int(sizes.sum()), columns)
                for slot, columns in {"": width, **slot_widths(self._optimizer.name, width)}.items()
            }
            for width, sizes in self._sizes.items()
        }

    def state(self) -> State:
        state: State = {}
        for width, arrays in self._arrays.items():
            features = np.flatnonzero(self._sizes[width]).tolist()
            for suffix, values in arrays.items():
                tensor = StateTensor.of_array(values)
                state |= split_tables(tensor, self._features.vocab_sizes, features, suffix)
        return state

    def __call__(self, ids: tf.Tensor, lengths: tf.Tensor | None = None) -> tf.Tensor:
        shape = None, self._features.num_sparse, self._width
        return _call(self._pool, [ids, self._lengths(ids, lengths)], [shape])[0]

    def update(
        self, ids: tf.Tensor, lengths: tf.Tensor | None, grads: tf.Tensor, rate: tf.Tensor
    ) -> None:
        """Each worker applies the whole global batch to its own copy."""
        context = tf.distribute.get_replica_context()
        if context.num_replicas_in_sync > 1:
            ids = context.all_gather(tf.identity(ids), axis=0)  # which gives it a device
            with tf.control_dependencies([ids]):  # so that all workers gather in one order
                grads = context.all_gather(tf.identity(grads), axis=0)
        _call(self._update, [ids, self._lengths(ids, lengths), grads, rate], [])

    def _lengths(self, ids: tf.Tensor, lengths: tf.Tensor | None) -> tf.Tensor:
        if lengths is not None:
            return lengths
        return tf.tile([self._features.bag_sizes], (tf.shape(ids)[0], 1))

    def _pool(self, ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        parts, bags = [], (ids.ravel(), offsets_of(lengths), self._is_mean)
        for width, arrays in self._arrays.items():
            parts.append(empty_aligned(*lengths.shape, width))
            embedding.pool(arrays[""], offsets_of(self._sizes[width]), *bags, parts[-1])
        for part in parts[:-1]:
            parts[-1][:, :, : part.shape[2]] += part
        return parts[-1]

    def _update(self, ids: np.ndarray, lengths: np.ndarray, grads: np.ndarray, rate: Any) -> None:
        bags = ids.ravel(), offsets_of(lengths), self._is_mean
        for width, arrays in self._arrays.items():
            embedding.update(
                arrays[""],
                arrays.get(":accumulator", arrays[""]),
                offsets_of(self._sizes[width]),
                *bags,
                np.ascontiguousarray(grads[:, :, :width]),
                embedding.RULES[self._optimizer.name],
                float(rate),
                self._optimizer.epsilon,
                _threads(),
            )


@tf.custom_gradient
def fused_interaction(first: tf.Tensor, others: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """See `DotInteraction`."""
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
        return _call(backward, [first, others, grads], [first.shape, others.shape])

    return _call(forward, [first, others], [(None, columns)])[0], gradient


def _call(
    function: Callable[..., Any], inputs: list[tf.Tensor], shapes: Sequence[Any]
) -> list[tf.Tensor]:
    def on_any_thread(*arrays: np.ndarray) -> Any:
        set_kernel_threads(threads)
        return function(*arrays)

    threads = _threads()
    outputs = tf.numpy_function(on_any_thread, inputs, [tf.float32] * len(shapes))
    return list(map(tf.ensure_shape, tf.nest.flatten(outputs), shapes))


@tf.autograph.experimental.do_not_convert
def _threads() -> int:
    return tf.config.threading.get_intra_op_parallelism_threads() or usable_cores()
