"""Columns as dense, ragged and sparse tensors."""

from collections.abc import Sequence
from typing import Any, Literal

import tensorflow as tf

from ranking.core.batch import NO_ID
from ranking.data.api.column_paths import SPARSE_PARTS
from ranking.data.api.to_tf.column_roles import ColumnRoles
from ranking.data.loading.arrow import Flat

Bags = Literal["dense", "ragged", "sparse"]


def feature_tensors(roles: ColumnRoles, columns: dict[str, Flat]) -> dict[str, Any]:
    return {
        name: _sparse(name, columns) if name in roles.sparse else _tensor(columns[name])
        for name in roles.features
    }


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


def as_bags(tensor: Any, bags: Bags | None) -> Any:
    """A ragged or sparse tensor in the form that is asked for. Dense tensors stay as they are."""
    padding = padding_of(tensor)
    if isinstance(tensor, tf.RaggedTensor) and bags in ("dense", "sparse"):
        return tensor.to_tensor(padding) if bags == "dense" else tensor.to_sparse()
    if isinstance(tensor, tf.SparseTensor) and bags in ("dense", "ragged"):
        tensor = tf.sparse.reorder(tensor)
        if bags == "dense":
            return tf.sparse.to_dense(tensor, padding)
        rows = tensor.indices[:, 0]
        return tf.RaggedTensor.from_value_rowids(tensor.values, rows, tensor.dense_shape[0])
    return tensor


def padding_of(tensor: Any) -> int | None:
    """None leaves it to TensorFlow: 0 or ""."""
    return NO_ID if tensor.dtype.is_integer and not tensor.dtype.is_unsigned else None


def padded(name: str, lists: tf.RaggedTensor, sizes: Sequence[int | None], padding: Any) -> Any:
    """Dense [B, *sizes], where None is the longest in the batch. A longer list is an error."""
    found = tf.unstack(lists.bounding_shape()[1:], len(sizes))
    fits = [longest <= size for longest, size in zip(found, sizes, strict=True) if size is not None]
    message = f"a row of {name} has more values than fit the shape {list(sizes)}."
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(fits), [message])]):
        return lists.to_tensor(padding, shape=[None, *sizes])


def with_rows(tensor: Any, rows: int) -> Any:
    """With its first dimension known before the pipeline runs."""
    if isinstance(tensor, tf.RaggedTensor):
        splits = tf.ensure_shape(tensor.row_splits, [rows + 1])
        return tf.RaggedTensor.from_row_splits(tensor.values, splits, validate=False)
    shape = [rows, *tensor.shape[1:]]
    if isinstance(tensor, tf.SparseTensor):
        tensor.set_shape(shape)
        return tensor
    return tf.ensure_shape(tensor, shape)
