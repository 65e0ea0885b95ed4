"""The engine in plain TensorFlow operations: the reference, and the path for any device."""

from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from ranking.core.checkpoint.state import State
from ranking.core.checkpoint.tables import group_by_width
from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.keras_backend.averaging import MovingAverage
from ranking.keras_backend.optimizers import Optimizer, Update
from ranking.keras_backend.state import table_tensor

# On a CPU, `unique` and a segment sum take one thread each, so the rows are dealt into parts that
# run side by side. A GPU's kernels fill it by themselves.
_PARTS_ON_A_CPU = 4


class ReferenceEngine:
    """Its tables are variables, of which a step reads and writes only the batch's rows."""

    def __init__(self, config: Config, features: Features) -> None:
        self._features = features
        self._is_mean = config.model.pooling == "mean"
        self._reduce = tf.sparse.segment_mean if self._is_mean else tf.sparse.segment_sum
        is_whole = config.cluster.use_gpu or config.optimizer.embedding.updates_all_rows
        self._parts = 1 if is_whole else _PARTS_ON_A_CPU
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
        """Of the tables, from that of the pooled vectors. No row is in two of them."""
        of_bags, updates = tf.reshape(grads, (-1, self._groups[-1].width)), []
        for table, rows, bags in self._lookups(ids, lengths):
            own = of_bags[:, : table.shape[1]]
            if self._is_mean:
                ones = tf.ones_like(bags, tf.float32)
                sizes = tf.math.unsorted_segment_sum(ones, bags, tf.shape(own)[0])
                own /= tf.maximum(sizes, 1)[:, None]
            for part in _dealt(rows, bags, self._parts):
                updates.append((self.optimizer.penalized(_summed(own, *part, table), table), table))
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


def _dealt(rows: tf.Tensor, bags: tf.Tensor, parts: int) -> Iterable[tuple[tf.Tensor, tf.Tensor]]:
    """Both, in parts that have no row in common. Each keeps its order."""
    if parts == 1:
        return [(rows, bags)]
    part = tf.cast(rows % parts, tf.int32)
    return zip(*(tf.dynamic_partition(one, part, parts) for one in (rows, bags)), strict=True)


def _summed(
    of_bags: tf.Tensor, rows: tf.Tensor, bags: tf.Tensor, table: tf.Variable
) -> tf.IndexedSlices:
    """The gradient of each distinct row: the sum of its bags'."""
    distinct, places = tf.unique(rows)
    sums = tf.raw_ops.SparseSegmentSumGrad(
        grad=of_bags, indices=places, segment_ids=bags, output_dim0=tf.size(distinct)
    )
    return tf.IndexedSlices(sums, distinct, tf.constant(list(table.shape), tf.int64))
