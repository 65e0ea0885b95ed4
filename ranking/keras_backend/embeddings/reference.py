"""The engine in plain TensorFlow operations: the reference, and the path for any device."""

import numpy as np
import tensorflow as tf
from tf_keras import layers

from ranking.core.checkpoint.state import State
from ranking.core.checkpoint.tables import group_by_width
from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.keras_backend.averaging import MovingAverage
from ranking.keras_backend.optimizers import Optimizer
from ranking.keras_backend.state import table_tensor


class ReferenceEngine(layers.Layer):
    def __init__(self, config: Config, features: Features, optimizer: Optimizer) -> None:
        super().__init__(dtype="float32")
        self._features, self._strategy = features, tf.distribute.get_strategy()
        is_mean = config.model.pooling == "mean"
        self._reduce = tf.sparse.segment_mean if is_mean else tf.sparse.segment_sum
        widths = config.model.stored_widths(features)
        self._groups = group_by_width(features.vocab_sizes, widths)
        self.tables = [
            self.add_weight(f"table_{g.width}", (sum(g.sizes), g.width), initializer="zeros")
            for g in self._groups
        ]
        self._optimizer = optimizer
        optimizer.build(list(self.tables))
        self.average = MovingAverage(self.tables, config.trainer.ema_decay)

    def pool(self, ids: tf.Tensor, lengths: tf.Tensor | None) -> tf.Tensor:
        count, widest = self._features.num_sparse, self._groups[-1].width
        if lengths is None:
            bag_count = tf.shape(ids)[0] * count
            feature = np.repeat(np.arange(count, dtype=np.int32), self._features.bag_sizes or 0)
            bags = tf.range(0, bag_count, count)[:, None] + feature
        else:
            bag_count = tf.size(lengths)
            ends = tf.cumsum(tf.reshape(lengths, (-1,)))
            bags = tf.searchsorted(ends, tf.range(tf.size(ids)), side="right")
            feature = bags % count
        ids, parts = tf.cast(ids, tf.int64), []
        for table, group in zip(self.tables, self._groups, strict=True):
            present = (ids >= 0) & (ids < tf.gather(np.array(group.sizes, np.int64), feature))
            rows = ids + tf.gather(group.first_rows, feature)
            pooled = self._pooled(table, rows, bags, present, bag_count)
            padding = widest - table.shape[1]
            parts.append(tf.pad(pooled, [(0, 0), (0, padding)]) if padding else pooled)
        return tf.reshape(tf.add_n(parts), (-1, count, widest))

    def gradient_sources(self, pooled: tf.Tensor) -> list[tf.Variable]:
        return list(self.tables)

    def update(self, ids: tf.Tensor, lengths: tf.Tensor | None, grads: list[tf.Tensor]) -> None:
        self._optimizer.apply_gradients(zip(grads, self.tables, strict=True))

    def state(self) -> State:
        state: State = {}
        for group, table in zip(self._groups, self.tables, strict=True):
            slots = (self._optimizer.slots(table) | self.average.slots(table)).items()
            tensors = {slot: table_tensor(values, self._strategy) for slot, values in slots}
            weights = table_tensor(table, self._strategy)
            state |= group.state(weights, tensors, self._optimizer.settings)
        return state

    def _pooled(
        self,
        table: tf.Variable,
        rows: tf.Tensor,
        bags: tf.Tensor,
        present: tf.Tensor,
        bag_count: tf.Tensor,
    ) -> tf.Tensor:
        kept = tf.where(tf.reshape(present, (-1,)))[:, 0]
        # One more entry, in a bag that is dropped: a gradient of no rows crashes the workers.
        rows = tf.concat([tf.gather(tf.reshape(rows, (-1,)), kept), [0]], axis=0)
        bags = tf.concat([tf.gather(tf.reshape(bags, (-1,)), kept), [bag_count]], axis=0)
        distinct, places = tf.unique(rows)
        return self._reduce(tf.gather(table, distinct), places, bags)[:-1]
