"""A Ray data set as a `tf.data.Dataset`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import tensorflow as tf
from ray.data import Dataset

from ranking.core.batch import NO_ID
from ranking.core.errors import ConfigError, DataError
from ranking.data.api.column_paths import SPARSE_PARTS, nested, paths_of
from ranking.data.loading.arrow import BAG_SIZES, Flat, bag_sizes_of, flattened
from ranking.data.loading.to_keras import (
    KerasBatch,
    keras_dataset,
    packed_features,
    padding_rows,
    replica_count,
)
from ranking.ray_runtime.private_ray import ensure_ray
from ranking.ray_runtime.shards import unpadded_tables

Bags = Literal["dense", "ragged", "sparse"]


def to_tf(
    dataset: Any,
    *,
    batch_size: int = 256,
    bags: Bags | None = None,
    packed: bool = False,
    multi_hot_sizes: Sequence[int] | None = None,
    feature_columns: Sequence[str] | None = None,
    label_column: str | Literal[False] | None = None,
    weight_column: str | Literal[False] | None = None,
) -> tf.data.Dataset:
    """A Ray data set or shard as `(features, labels [B, 1], sample_weights [B])`, for `model.fit`.

    The label and the weight are the columns `label` and `weight` unless others are named, or False
    says that there is none. Without a weight it is 1. Without a label the features come alone.

    The rows of `read_tsv` come in Model Garden's layout, `{"dense_features": [B, D],
    "sparse_features": {"0": [B, h], ...}}`, or with `packed` as the columns `dense` and `ids`.
    `multi_hot_sizes` says how to cut `ids` into bags, where `read_tsv` did not.
    For other data the features are `feature_columns`, by default all the rest, nested as
    `from_tf` found them.

    Columns of one size are dense tensors and lists are ragged, unless `bags` says otherwise.
    Nulls and padding are -1 for integers and "" for strings; a null float is NaN.

    On several workers, each trains on all the rows that it is given, and `batch_size` is the rows
    of a step over all of them. A batch too short to cut among them is padded with zero weight.
    """
    if bags not in (None, "dense", "ragged", "sparse"):
        raise ConfigError(f"bags is {bags!r}; expected 'dense', 'ragged' or 'sparse'.")
    if batch_size < 1:
        raise ConfigError(f"batch_size is {batch_size}; expected 1 or more.")
    if isinstance(feature_columns, str):
        feature_columns = [feature_columns]
    ensure_ray()

    started = unpadded_tables(dataset, batch_size)
    first = next(started, None)
    if first is None:
        raise ConfigError(
            "the data set has no rows, so its tensors' types are unknown. "
            "On several workers, each one's shard needs a row."
        )
    roles = _ColumnRoles.of(first, feature_columns, label_column, weight_column)
    example, paths = roles.arrays(first), paths_of(first)
    is_click_log = not feature_columns and not paths and _is_click_log(example)
    sizes = multi_hot_sizes or bag_sizes_of(first) or _noted_bag_sizes(dataset)
    is_cut = is_click_log and not packed and not example["ids"].lengths
    if is_cut and sizes and example["ids"].values.shape[1] != sum(sizes):
        raise ConfigError(
            f"the bags hold {sum(sizes)} ids, but a row has {example['ids'].values.shape[1]}. "
            "Give multi_hot_sizes that sum to that."
        )
    if roles.weight and example[roles.weight].values.shape[1] != 1:
        raise ConfigError(f"weight_column: '{roles.weight}' has more than one value a row.")
    # A shard can be read only once an epoch, so the look at its types has started the first one.
    # A whole data set starts again, so that it holds none of Ray's resources until it is used.
    unread = [] if isinstance(dataset, Dataset) else [chain([first], started)]
    replicas = replica_count() if roles.label else 1  # only a weight can mark padding

    def epoch() -> Iterator[KerasBatch]:
        for table in unread.pop() if unread else unpadded_tables(dataset, batch_size):
            rows = len(table)
            if padding := padding_rows(rows, replicas):
                table = pa.concat_tables([table, *[table.slice(0, 1)] * padding])
            yield roles.batch(_like(example, roles.arrays(table)), rows)

    def arrange(columns: dict[str, Flat]) -> Any:
        tensors = roles.tensors(columns)
        features = {}
        if is_click_log:
            features = _click_log(tensors, sizes, bags, packed)
            taken = packed_features(tensors)
            tensors = {name: tensor for name, tensor in tensors.items() if name not in taken}
        features |= {name: _as(tensor, bags) for name, tensor in tensors.items()}
        if feature_columns:
            return features
        inputs = nested(features, paths)
        is_rest_of_pair = roles.label and isinstance(inputs, tuple) and len(inputs) == 1
        return inputs[0] if is_rest_of_pair else inputs

    return keras_dataset(epoch, roles.batch(example, len(first)), arrange)


@dataclass(frozen=True)
class _ColumnRoles:
    features: list[str]
    sparse: set[str]  # those that are the values of a sparse tensor
    label: str | None
    weight: str | None

    @staticmethod
    def of(
        table: pa.Table,
        features: Sequence[str] | None,
        label_column: str | Literal[False] | None,
        weight_column: str | Literal[False] | None,
    ) -> "_ColumnRoles":
        label = _target(table, label_column, "label")
        weight = _target(table, weight_column, "weight") if label else None
        sparse = _sparse_columns(table)
        taken = {label, weight, *_sparse_parts(sparse)}
        names = list(features or (name for name in table.column_names if name not in taken))
        return _ColumnRoles(names, sparse & set(names), label, weight)

    @property
    def inputs(self) -> list[str]:
        """The columns that the features are made of."""
        return self.features + _sparse_parts(self.sparse)

    def arrays(self, table: pa.Table) -> dict[str, Flat]:
        columns = {name: flattened(name, _column(table, name)) for name in self.inputs}
        targets = [name for name in (self.label, self.weight) if name]
        return columns | {name: _target_values(name, _column(table, name)) for name in targets}

    def batch(self, columns: dict[str, Flat], real_rows: int) -> KerasBatch:
        """Rows after the real ones are padding."""
        inputs = {name: columns[name] for name in self.inputs}
        if not self.label:
            return KerasBatch(inputs)
        labels = columns[self.label].values
        weights = np.zeros(len(labels), np.float32)
        weights[:real_rows] = columns[self.weight].values[:real_rows, 0] if self.weight else 1
        return KerasBatch(inputs, labels, weights)

    def tensors(self, columns: dict[str, Flat]) -> dict[str, Any]:
        return {
            name: _sparse(name, columns) if name in self.sparse else _tensor(columns[name])
            for name in self.features
        }


def _noted_bag_sizes(dataset: Any) -> Sequence[int] | None:
    context = dataset.context if isinstance(dataset, Dataset) else dataset.get_context()
    sizes: Sequence[int] | None = context.get_config(BAG_SIZES)
    return sizes


def _column(table: pa.Table, name: str) -> pa.ChunkedArray:
    if name not in table.column_names:
        raise ConfigError(f"the data set has no column '{name}': {table.column_names}.")
    return table[name]


def _target(table: pa.Table, given: str | Literal[False] | None, usual: str) -> str | None:
    if given is None:
        return usual if usual in table.column_names else None
    return given or None


def _target_values(name: str, column: pa.ChunkedArray) -> Flat:
    """float32 [B, K]. A list, as a schema makes of every feature, must hold one value."""
    values, lengths = flattened(name, column)
    if values.dtype == object:
        raise ConfigError(
            f"column '{name}' holds strings, so it is no label or weight. Turn it into numbers, "
            "or give label_column=False or weight_column=False to keep it as a feature."
        )
    if column.null_count or any((counts != 1).any() for counts in lengths):
        raise DataError(
            f"column '{name}' is the label or weight, but a row has no value or a list of "
            "several. Filter such rows out."
        )
    return Flat(values.astype(np.float32, copy=False).reshape(len(column), -1), ())


def _like(example: dict[str, Flat], batch: dict[str, Flat]) -> dict[str, Flat]:
    def form(column: Flat) -> str:
        sizes = ["B", *("varying" for _ in column.lengths), *map(str, column.values.shape[1:])]
        return f"{column.values.dtype} [{', '.join(sizes)}]"

    for name, column in batch.items():
        if form(column) != form(example[name]):
            raise DataError(
                f"column '{name}' is {form(example[name])} in the first batch and {form(column)} "
                "in a later one. Give it one Arrow type in every block."
            )
    return batch


def _sparse_columns(table: pa.Table) -> set[str]:
    names = set(table.column_names)
    return {name for name in names if all(name + suffix in names for suffix in SPARSE_PARTS)}


def _sparse_parts(names: set[str]) -> list[str]:
    return [name + suffix for name in sorted(names) for suffix in SPARSE_PARTS]


def _is_click_log(columns: dict[str, Flat]) -> bool:
    def is_matrix(name: str) -> bool:
        return name in columns and not columns[name].lengths and columns[name].values.ndim == 2

    if not is_matrix("dense") or "ids" not in columns or columns["ids"].values.dtype.kind != "i":
        return False
    return is_matrix("lengths") if columns["ids"].lengths else is_matrix("ids")


def _tensor(column: Flat) -> Any:
    lengths = [tf.cast(counts, tf.int64) for counts in column.lengths]
    return tf.RaggedTensor.from_nested_row_lengths(column.values, lengths, validate=False)


def _sparse(name: str, columns: dict[str, Any]) -> tf.SparseTensor:
    values, lengths = columns[name]
    indices, shapes = (columns[name + suffix].values for suffix in SPARSE_PARTS)
    rows = tf.shape(shapes, tf.int64)[0]
    rank = shapes.shape[1:].num_elements()  # read back from a file, a list of one is a scalar
    shapes = tf.reshape(shapes, (rows, rank))
    counts = lengths[0] if lengths else values.shape[1:].num_elements()
    row_of_value = tf.repeat(tf.range(rows), counts)[:, None]
    return tf.SparseTensor(
        tf.concat([row_of_value, tf.reshape(indices, (-1, rank))], axis=1),
        tf.reshape(values, (-1,)),
        tf.ensure_shape(tf.concat([[rows], tf.reduce_max(shapes, axis=0)], axis=0), [rank + 1]),
    )


def _click_log(
    features: dict[str, Any], sizes: Sequence[int] | None, bags: Bags | None, packed: bool
) -> dict[str, Any]:
    dense, ids = features["dense"], features["ids"]
    if isinstance(ids, tf.RaggedTensor):
        if packed:
            return {"dense": dense, "ids": ids.values, "lengths": features["lengths"]}
        lengths = tf.cast(features["lengths"], tf.int64)
        count = lengths.shape[1]
        feature_of_id = tf.repeat(tf.range(tf.size(lengths)) % count, tf.reshape(lengths, (-1,)))
        parts = [
            tf.RaggedTensor.from_row_lengths(values, lengths[:, feature])
            for feature, values in enumerate(tf.dynamic_partition(ids.values, feature_of_id, count))
        ]
    elif packed:
        return {"dense": dense, "ids": ids}
    else:
        parts = tf.split(ids, list(sizes or [1] * ids.shape[1]), axis=1)
        if bags in ("ragged", "sparse"):
            parts = [tf.ragged.boolean_mask(part, part != NO_ID) for part in parts]
    sparse = {str(feature): _as(part, bags) for feature, part in enumerate(parts)}
    return {"dense_features": dense, "sparse_features": sparse}


def _as(tensor: Any, bags: Bags | None) -> Any:
    """A ragged or sparse tensor in the form that is asked for. Dense tensors stay as they are."""
    padding = NO_ID if tensor.dtype.is_integer and not tensor.dtype.is_unsigned else None
    if isinstance(tensor, tf.RaggedTensor) and bags in ("dense", "sparse"):
        return tensor.to_tensor(padding) if bags == "dense" else tensor.to_sparse()
    if isinstance(tensor, tf.SparseTensor) and bags in ("dense", "ragged"):
        tensor = tf.sparse.reorder(tensor)
        if bags == "dense":
            return tf.sparse.to_dense(tensor, padding)
        rows = tensor.indices[:, 0]
        return tf.RaggedTensor.from_value_rowids(tensor.values, rows, tensor.dense_shape[0])
    return tensor
