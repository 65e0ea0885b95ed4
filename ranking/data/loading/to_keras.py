"""The hand-off to Keras, for the trainer and for `to_tf`."""

import math
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike

from ranking.core.batch import Batch


class KerasBatch(NamedTuple):
    features: Any  # arrays, in any nesting
    labels: np.ndarray | None = None  # [B] or [B, K]
    weights: np.ndarray | None = None  # [B]
    label_type: DTypeLike = np.float32  # of the tensors
    weight_type: DTypeLike = np.float32


def keras_dataset(
    epoch: Callable[[], Iterator[KerasBatch]],
    example: KerasBatch,
    arrange: Callable[[Any], Any] = lambda features: features,
) -> tf.data.Dataset:
    """`(features, labels [B, K], sample_weights [B])`, or the features where there is no label.

    Every batch has the types and the row shapes of `example`. `arrange` makes the model's input
    of the features' tensors.
    """

    def element(features: Any, *targets: tf.Tensor) -> Any:
        return (arrange(features), *targets) if targets else arrange(features)

    dataset = tf.data.Dataset.from_generator(
        lambda: map(_arrays, epoch()),
        output_signature=tf.nest.map_structure(_spec, _arrays(example)),
    )
    # Keras would take it that every worker has the same rows, and keep a share of them.
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.map(element).prefetch(2).with_options(options)


def _arrays(batch: KerasBatch) -> tuple[Any, ...]:
    if batch.labels is None:
        return (batch.features,)
    labels = np.asarray(batch.labels, batch.label_type).reshape(len(batch.labels), -1)
    return batch.features, labels, np.asarray(batch.weights, batch.weight_type)


def _spec(values: np.ndarray) -> tf.TensorSpec:
    dtype = tf.string if values.dtype == object else values.dtype
    return tf.TensorSpec((None, *values.shape[1:]), dtype)


def packed_dataset(batches: Iterator[Batch]) -> tf.data.Dataset:
    """One pass over the batches of a feed, as `to_tf(..., packed=True)` gives them."""
    packed = (KerasBatch(packed_features(b), b["label"], b["weight"]) for b in batches)
    first = next(packed)
    epoch = chain([first], packed)
    return keras_dataset(lambda: epoch, first)


def packed_features(batch: dict[str, Any]) -> dict[str, Any]:
    return {name: batch[name] for name in ("dense", "ids", "lengths") if name in batch}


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
