"""Predictions of a shipped model whose tables are arrays, without most of a call's fixed costs.

For one row, looking up a trace and calling back into Python each take longer than the network.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from ranking.core.batch import Batch
from ranking.core.kernels.jit import set_kernel_threads
from ranking.core.network_contract import logits_in
from ranking.keras_backend.embeddings.fused_cpu import CpuEngine
from ranking.keras_backend.threads import kernel_threads

# Numba's threads spin for milliseconds after their work, on the cores that TensorFlow needs next.
_IDS_FOR_THREADS = 1 << 16


class CpuPrediction:
    def __init__(self, engine: CpuEngine, network: Any) -> None:
        self._engine, self._network = engine, network
        self._graphs: dict[bool, Any] = {}

    def __call__(self, batch: Batch) -> np.ndarray:
        """Logits, float32 [B]."""
        set_kernel_threads(kernel_threads() if batch["ids"].size >= _IDS_FOR_THREADS else 1)
        pooled = self._engine.pool_arrays(batch["ids"], batch.get("lengths"))
        inputs = batch["dense"], pooled
        is_one_row = len(pooled) == 1
        with tf.device("CPU:0"):
            if is_one_row not in self._graphs:
                self._graphs[is_one_row] = self._trace(inputs, is_one_row)
            graph = self._graphs[is_one_row]
            # Its own call would match the arguments to its signature anew each time.
            (logits,) = graph.inference_fn.call_flat(
                *map(tf.constant, inputs), *graph.captured_inputs
            )
        return np.asarray(logits.numpy())

    def _trace(self, inputs: tuple[np.ndarray, ...], is_one_row: bool) -> Any:
        """XLA spares each operation's set-up, but would compile again for each number of rows."""

        def logits(dense: tf.Tensor, pooled: tf.Tensor) -> tf.Tensor:
            outputs = self._network(dense, pooled, training=False)
            return tf.reshape(tf.cast(logits_in(outputs, None), tf.float32), (-1,))

        specs = [tf.TensorSpec((1 if is_one_row else None, *x.shape[1:])) for x in inputs]
        # In bf16 it would round less often, and a row alone would score otherwise than in a batch.
        is_fused = is_one_row and self._network.compute_dtype == "float32"
        return tf.function(logits, autograph=False, jit_compile=is_fused).get_concrete_function(
            *specs
        )
