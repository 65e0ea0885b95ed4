"""The engine with the compiled CPU kernels, as operations in a training graph.

TensorFlow's own would find the distinct ids on one thread, and copy their rows several times.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from ranking.core.checkpoint.state import State, StateTensor
from ranking.core.checkpoint.tables import TableGroup, group_by_width
from ranking.core.config.optimizers import for_optimizer, kernel_slots, kernel_terms, kind_of
from ranking.core.config.settings import Config
from ranking.core.features import Features, offsets_of
from ranking.core.kernels import embedding
from ranking.core.kernels.embedding import empty_aligned
from ranking.keras_backend.optimizers import Optimizer
from ranking.keras_backend.threads import call_kernels, kernel_threads


class CpuEngine:
    """Its tables are NumPy arrays. Of the Keras optimizer it takes only the rate and the step."""

    def __init__(self, config: Config, features: Features) -> None:
        self._features, self._settings = features, config.optimizer.embedding
        self._rule = for_optimizer(embedding.RULES, self._settings, "the CPU kernels")
        self.optimizer, self._is_mean = Optimizer(self._settings), config.model.pooling == "mean"
        widths = config.model.stored_widths(features)
        self._groups = group_by_width(features.table_sizes, widths)
        self._tables, self._slots = [], []
        for group in self._groups:
            rows, slots = sum(group.sizes), kind_of(self._settings).slot_widths(group.width)
            self._tables.append(empty_aligned(rows, group.width))
            self._slots.append({slot: empty_aligned(rows, width) for slot, width in slots.items()})
        self._fixed_offsets = np.zeros(1, np.int64)  # of the largest batch so far

    def pool(self, ids: tf.Tensor, lengths: tf.Tensor | None) -> tf.Tensor:
        shape = None, self._features.num_sparse, self._groups[-1].width
        return call_kernels(
            self.pool_arrays, [ids] if lengths is None else [ids, lengths], [shape]
        )[0]

    def update(self, ids: tf.Tensor, lengths: tf.Tensor | None, grads: tf.Tensor) -> None:
        bags = [ids] if lengths is None else [ids, lengths]
        call_kernels(self._update, [grads, self.optimizer.rate(), *bags], [])
        self.optimizer.iterations.assign_add(1)

    def state(self) -> State:
        state: State = {}
        for group, table, slots in zip(self._groups, self._tables, self._slots, strict=True):
            tensors = {slot: StateTensor.of_array(values) for slot, values in slots.items()}
            state |= group.state(StateTensor.of_array(table), tensors, self._settings)
        return state

    def pool_arrays(self, ids: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
        """As `pool`, outside any graph."""
        rows = len(ids if lengths is None else lengths)
        parts, bags = [], (ids.ravel(), self._offsets(rows, lengths), self._is_mean)
        for group, table in zip(self._groups, self._tables, strict=True):
            parts.append(empty_aligned(rows, self._features.num_sparse, group.width))
            embedding.pool(table, group.first_rows, *bags, _by_table(parts[-1], group))
        for part in parts[:-1]:
            parts[-1][:, :, : part.shape[2]] += part
        return parts[-1]

    def _update(
        self, grads: np.ndarray, rate: Any, ids: np.ndarray, lengths: np.ndarray | None = None
    ) -> None:
        bags = ids.ravel(), self._offsets(len(grads), lengths), self._is_mean
        for group, table, slots in zip(self._groups, self._tables, self._slots, strict=True):
            embedding.update(
                table,
                *kernel_slots(slots, table),
                group.first_rows,
                *bags,
                _by_table(np.ascontiguousarray(grads[:, :, : group.width]), group),
                self._rule,
                float(rate),
                kernel_terms(self._settings),
                kernel_threads(),
            )

    def _offsets(self, rows: int, lengths: np.ndarray | None) -> np.ndarray:
        """Where each bag starts. With fixed bags, a smaller batch's are a larger one's first."""
        if lengths is not None:
            return offsets_of(lengths)
        count, offsets = rows * self._features.num_sparse + 1, self._fixed_offsets
        if len(offsets) < count:
            lengths = np.tile(self._features.bag_sizes or (), rows)
            offsets = self._fixed_offsets = offsets_of(lengths)
        return offsets[:count]


def _by_table(vectors: np.ndarray, group: TableGroup) -> np.ndarray:
    """To the kernels, the features that share a table are one, so a row gets one update."""
    return vectors.reshape(-1, len(group.sizes), group.width)
