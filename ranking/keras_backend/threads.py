"""Numba's kernels as operations in a graph, with as many threads as TensorFlow uses."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ranking.core.kernels.jit import set_kernel_threads
from ranking.core.system.machine import usable_cores


@tf.autograph.experimental.do_not_convert
def kernel_threads() -> int:
    return tf.config.threading.get_intra_op_parallelism_threads() or usable_cores()


def call_kernels(
    function: Callable[..., Any], inputs: list[tf.Tensor], shapes: Sequence[Any]
) -> list[tf.Tensor]:
    """`function` takes arrays, and gives one of float32 for each shape."""

    def on_any_thread(*arrays: np.ndarray) -> Any:
        set_kernel_threads(threads)
        return function(*arrays)

    threads = kernel_threads()
    outputs = tf.numpy_function(on_any_thread, inputs, [tf.float32] * len(shapes))
    return list(map(tf.ensure_shape, tf.nest.flatten(outputs), shapes))
