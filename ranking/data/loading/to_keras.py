"""The hand-off to Keras."""

import math
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf

from ranking.core.batch import Batch


def packed_dataset(batches: Iterator[Batch]) -> tf.data.Dataset:
    """One pass over the batches of a feed, as `to_tf(..., packed=True)` gives them."""
    first = next(batches)
    rest = chain([first], batches)

    def arrange(columns: dict[str, tf.Tensor]) -> tuple[Any, tf.Tensor, tf.Tensor]:
        labels = tf.reshape(columns["label"], (-1, 1))
        return keras_triple(packed_features(columns), labels, columns["weight"])

    return from_batches(lambda: rest, first).map(arrange).prefetch(2)


def packed_features(batch: dict[str, Any]) -> dict[str, Any]:
    return {name: batch[name] for name in ("dense", "ids", "lengths") if name in batch}


def from_batches(batches: Callable[[], Iterator[Any]], example: Any) -> tf.data.Dataset:
    """Nested arrays like those of `example`, with any number of rows."""

    def spec(values: np.ndarray) -> tf.TensorSpec:
        dtype = tf.string if values.dtype == object else values.dtype
        return tf.TensorSpec((None, *values.shape[1:]), dtype)

    signature = tf.nest.map_structure(spec, example)
    return tf.data.Dataset.from_generator(batches, output_signature=signature)


def replica_count() -> int:
    """How many replicas `MultiWorkerMirroredStrategy` has here: one for each worker, or GPU."""
    cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec().as_dict()
    workers = len(cluster.get("chief", ())) + len(cluster.get("worker", ()))
    return 1 if workers < 2 else workers * max(1, len(tf.config.get_visible_devices("GPU")))


def padding_rows(rows: int, replicas: int) -> int:
    """How many rows to add to a batch, so that none of the pieces that Keras cuts is empty.

    It cuts one piece for each replica, and takes them for consecutive steps. A step that is empty
    on every worker crashes them all, if the model has an embedding.
    """
    piece = math.ceil(rows / replicas)
    return max(0, piece * (replicas - 1) + 1 - rows)


def unsharded(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Keras would take it that every worker has the same rows, and keep a share of them."""
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.with_options(options)


def keras_triple(
    features: Any, labels: tf.Tensor, weights: tf.Tensor
) -> tuple[Any, tf.Tensor, tf.Tensor]:
    """Labels [B, K] and weights [B], as float32."""
    weights = tf.cast(weights, tf.float32)
    return features, tf.cast(labels, tf.float32), tf.reshape(weights, (-1,))
