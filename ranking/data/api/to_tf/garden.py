"""Model Garden's layout of features: `{"dense_features": [B, D], "sparse_features": {"0": …}}`."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ranking.core.batch import NO_ID
from ranking.core.errors import ConfigError
from ranking.data.api.to_tf.tensors import Bags, as_bags, padded
from ranking.data.loading.arrow import Flat


def are_model_rows(columns: dict[str, Flat]) -> bool:
    """Whether they are as `read_tsv` gives them."""

    def is_matrix(name: str) -> bool:
        return name in columns and not columns[name].lengths and columns[name].values.ndim == 2

    if not is_matrix("dense") or "ids" not in columns or columns["ids"].values.dtype.kind != "i":
        return False
    return is_matrix("lengths") if columns["ids"].lengths else is_matrix("ids")


def of_model_rows(
    tensors: dict[str, Any], sizes: Sequence[int] | None, bags: Bags | None, packed: bool
) -> dict[str, Any]:
    """Cuts `ids` into bags, unless they are to stay `packed`. Other columns lie beside them."""
    dense, ids = tensors["dense"], tensors["ids"]
    others = _others(tensors, ("dense", "ids", "lengths"), bags)
    if isinstance(ids, tf.RaggedTensor):
        if packed:
            return {"dense": dense, "ids": ids.values, "lengths": tensors["lengths"]} | others
        lengths = tf.cast(tensors["lengths"], tf.int64)
        count = lengths.shape[1]
        feature_of_id = tf.repeat(tf.range(tf.size(lengths)) % count, tf.reshape(lengths, (-1,)))
        parts = [
            tf.RaggedTensor.from_row_lengths(values, lengths[:, feature])
            for feature, values in enumerate(tf.dynamic_partition(ids.values, feature_of_id, count))
        ]
    elif packed:
        return {"dense": dense, "ids": ids} | others
    else:
        parts = tf.split(ids, list(sizes or [1] * ids.shape[1]), axis=1)
    return _layout(dense, parts, bags) | others


def check_record_names(names: Sequence[str]) -> None:
    if not _numbered(names, "sparse"):
        raise ConfigError(
            "garden_layout needs columns named dense-feature-N and sparse-feature-N, and the data "
            f"set has {list(names)}. Rename them, or leave the argument out."
        )


def of_records(tensors: dict[str, Any], bags: Bags | None) -> dict[str, Any]:
    """From the features of Model Garden's TFRecords. Other columns lie beside them."""
    dense, sparse = (_numbered(tensors, kind) for kind in ("dense", "sparse"))
    parts = [_matrix(tensors[name]) for name in sparse]
    # Begun with no column, for records that have no dense feature.
    rows = parts[0].nrows() if isinstance(parts[0], tf.RaggedTensor) else tf.shape(parts[0])[0]
    values = [tf.zeros((rows, 0)), *(_dense(name, tensors[name]) for name in dense)]
    return _layout(tf.concat(values, axis=1), parts, bags) | _others(tensors, dense + sparse, bags)


def _layout(dense: tf.Tensor, parts: Sequence[Any], bags: Bags | None) -> dict[str, Any]:
    if bags in ("ragged", "sparse"):
        parts = [part if isinstance(part, tf.RaggedTensor) else _ragged(part) for part in parts]
    sparse = {str(feature): as_bags(part, bags) for feature, part in enumerate(parts)}
    return {"dense_features": dense, "sparse_features": sparse}


def _others(tensors: dict[str, Any], taken: Sequence[str], bags: Bags | None) -> dict[str, Any]:
    return {name: as_bags(tensor, bags) for name, tensor in tensors.items() if name not in taken}


def _numbered(names: Iterable[str], kind: str) -> list[str]:
    """By number, not by spelling, where 10 comes before 2."""
    found = (re.fullmatch(rf"{kind}-feature-(\d+)", name) for name in names)
    return [match[0] for match in sorted(filter(None, found), key=lambda match: int(match[1]))]


def _matrix(tensor: Any) -> Any:
    return tensor[:, None] if tensor.shape.rank == 1 else tensor


def _ragged(ids: tf.Tensor) -> tf.RaggedTensor:
    """Without the marks of ids that are not there."""
    return tf.ragged.boolean_mask(ids, ids != ("" if ids.dtype == tf.string else NO_ID))


def _dense(name: str, tensor: Any) -> tf.Tensor:
    """float32 [B, 1]. It is a list where a schema gives no shape."""
    tensor = tf.cast(_matrix(tensor), tf.float32)
    return padded(name, tensor, [1], np.nan) if isinstance(tensor, tf.RaggedTensor) else tensor
