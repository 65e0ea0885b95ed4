"""The tables of each width in one variable, so that the graph has no operation per table."""

import numpy as np
import tensorflow as tf
from tf_keras import layers

from ranking.core.config.settings import ModelConfig
from ranking.core.features import Features, offsets_of, sizes_by_width


class Embeddings(layers.Layer):
    """Ids [B, I], or flat ids with `lengths` [B, F], to pooled vectors [B, F, E].

    An id outside its table, such as NO_ID, is passed over, and an empty bag gives zeros. The
    vectors of narrow tables are padded with zeros.
    """

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__(dtype="float32")
        self._features = features
        self._pool = tf.sparse.segment_mean if config.pooling == "mean" else tf.sparse.segment_sum
        widths = config.table_widths(features.num_sparse)
        by_width = sizes_by_width(features.vocab_sizes, widths)
        self.sizes = np.array(list(by_width.values()))  # [variables, F]
        self.tables = [
            self.add_weight(f"table_{width}", (int(sizes.sum()), width), initializer="zeros")
            for width, sizes in by_width.items()
        ]

    def call(self, ids: tf.Tensor, lengths: tf.Tensor | None = None) -> tf.Tensor:
        count, widest = self._features.num_sparse, self.tables[-1].shape[1]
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
        for table, sizes in zip(self.tables, self.sizes, strict=True):
            present = (ids >= 0) & (ids < tf.gather(sizes, feature))
            rows = ids + tf.gather(offsets_of(sizes), feature)
            pooled = self._pooled(table, rows, bags, present, bag_count)
            padding = widest - table.shape[1]
            parts.append(tf.pad(pooled, [(0, 0), (0, padding)]) if padding else pooled)
        return tf.reshape(tf.add_n(parts), (-1, count, widest))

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
        return self._pool(tf.gather(table, distinct), places, bags)[:-1]
