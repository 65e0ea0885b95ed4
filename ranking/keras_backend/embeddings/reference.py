"""The engine in plain TensorFlow operations: the reference, and the path for any device."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from ranking.core.checkpoint.state import State
from ranking.core.checkpoint.tables import group_by_width
from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.keras_backend.averaging import MovingAverage
from ranking.keras_backend.optimizers import Optimizer, Update
from ranking.keras_backend.state import table_tensor

# Each with its gradient.
_POOLINGS = {
    "sum": (tf.sparse.segment_sum, tf.raw_ops.SparseSegmentSumGrad),
    "mean": (tf.sparse.segment_mean, tf.raw_ops.SparseSegmentMeanGrad),
}


class ReferenceEngine:
    """Its tables are variables, of which a step reads and writes only the batch's rows."""

    def __init__(self, config: Config, features: Features) -> None:
        self._features = features
        self._reduce, self._spread = _POOLINGS[config.model.pooling]
        widths = config.model.stored_widths(features)
        self._groups = group_by_width(features.table_sizes, widths)
        self._tables = [
            tf.Variable(tf.zeros((sum(group.sizes), group.width)), name=f"table_{group.width}")
            for group in self._groups
        ]
        self.optimizer = Optimizer(config.optimizer.embedding)
        self.optimizer.build(self._tables)
        self.average = MovingAverage(self._tables, config.trainer.ema_decay)

    def pool(self, ids: tf.Tensor, lengths: tf.Tensor | None) -> tf.Tensor:
        count, widest = self._features.num_sparse, self._groups[-1].width
        bag_count, parts = tf.shape(ids if lengths is None else lengths)[0] * count, []
        for table, rows, bags in self._lookups(ids, lengths):
            # Repeated rows are read again, so that the search for them runs beside the network.
            vectors = tf.gather(table, rows)
            pooled = self._reduce(vectors, tf.range(tf.size(rows)), bags, num_segments=bag_count)
            padding = widest - table.shape[1]
            parts.append(tf.pad(pooled, [(0, 0), (0, padding)]) if padding else pooled)
        return tf.reshape(tf.add_n(parts), (-1, count, widest))

    def update(self, ids: tf.Tensor, lengths: tf.Tensor | None, grads: tf.Tensor) -> None:
        self.optimizer.apply_to_tables(self.gradients(ids, lengths, grads))

    def gradients(
        self, ids: tf.Tensor, lengths: tf.Tensor | None, grads: tf.Tensor
    ) -> list[Update]:
        """Of the tables, from that of the pooled vectors."""
        of_bags, updates = tf.reshape(grads, (-1, self._groups[-1].width)), []
        for table, rows, bags in self._lookups(ids, lengths):
            (distinct, places), own = tf.unique(rows), of_bags[:, : table.shape[1]]
            sums = self._spread(
                grad=own, indices=places, segment_ids=bags, output_dim0=tf.size(distinct)
            )
            gradient = tf.IndexedSlices(sums, distinct, tf.constant(list(table.shape), tf.int64))
            updates.append((self.optimizer.penalized(gradient, table), table))
        return updates

    def state(self) -> State:
        state: State = {}
        for group, table in zip(self._groups, self._tables, strict=True):
            slots = (self.optimizer.slots(table) | self.average.slots(table)).items()
            tensors = {slot: table_tensor(values) for slot, values in slots}
            state |= group.state(table_tensor(table), tensors, self.optimizer.settings)
        return state

    def _lookups(
        self, ids: tf.Tensor, lengths: tf.Tensor | None
    ) -> Iterator[tuple[tf.Variable, tf.Tensor, tf.Tensor]]:
        """Each table, with the row [N] and the bag [N] of each id that is in it.

        All is in int64, as TensorFlow would bring int32 back from a GPU to compute with it.
        """
        count, ids = self._features.num_sparse, tf.cast(ids, tf.int64)
        if lengths is None:
            feature = np.repeat(np.arange(count), self._features.bag_sizes or 0)
            bags = tf.range(tf.shape(ids, tf.int64)[0])[:, None] * count + feature
        else:
            ends = tf.cumsum(tf.cast(tf.reshape(lengths, (-1,)), tf.int64))
            bags = tf.searchsorted(ends, tf.range(tf.size(ids, tf.int64)), "right", tf.int64)
            feature = bags % count
        if self._features.is_shared:
            feature = tf.zeros_like(feature)
        for table, group in zip(self._tables, self._groups, strict=True):
            present = (ids >= 0) & (ids < tf.gather(np.array(group.sizes, np.int64), feature))
            kept = tf.where(tf.reshape(present, (-1,)))[:, 0]
            rows = tf.reshape(ids + tf.gather(group.first_rows, feature), (-1,))
            yield table, tf.gather(rows, kept), tf.gather(tf.reshape(bags, (-1,)), kept)
