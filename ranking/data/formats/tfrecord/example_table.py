"""Decoded `tf.train.Example` records as an Arrow table, whose types come from the specs alone."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.core.kernels.jit import kernel
from ranking.data.formats.feature_spec import BYTES, FLOAT, FeatureSpec
from ranking.data.formats.tfrecord.examples import ABSENT, NO_KIND, Examples


def examples_table(data: np.ndarray, examples: Examples, specs: Sequence[FeatureSpec]) -> pa.Table:
    """The records must fit the specs. An empty list is null where the count is fixed."""
    bounds = offsets_of(examples.counts.sum(axis=0))
    values = _by_feature(examples.counts, examples.values, bounds)
    columns = {}
    for feature, spec in enumerate(specs):
        items = _items(data, values[bounds[feature] : bounds[feature + 1]], spec.kind)
        kinds, counts = examples.kinds[:, feature], examples.counts[:, feature]
        if spec.count is None:
            is_null = pa.array((kinds == ABSENT) | (kinds == NO_KIND))
            offsets = offsets_of(counts).astype(np.int32)
            columns[spec.name] = pa.ListArray.from_arrays(offsets, items, mask=is_null)
            continue
        for size in reversed((spec.count,) if spec.shape is None else spec.shape):
            items = pa.FixedSizeListArray.from_arrays(items, size)
        if len(items) < len(counts):
            items = items.take(pa.array(np.cumsum(counts > 0) - 1, mask=counts == 0))
        columns[spec.name] = items
    return pa.table(columns)


def _items(data: np.ndarray, values: np.ndarray, kind: int) -> pa.Array:
    if kind == FLOAT:
        return pa.array(values.astype(np.uint32).view(np.float32))
    if kind == BYTES:
        offsets = offsets_of(values & 0xFFFFFFFF)
        buffers = (offsets.astype(np.int32), _join_strings(data, values >> 32, offsets))
        return pa.Array.from_buffers(pa.binary(), len(values), [None, *map(pa.py_buffer, buffers)])
    return pa.array(values)


@kernel()
def _by_feature(counts: np.ndarray, values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Reorders values that lie record after record, to lie feature after feature."""
    ordered = np.empty(bounds[-1], np.int64)
    places = bounds.copy()
    source = np.uintp(0)
    for record in range(counts.shape[0]):
        for feature in range(counts.shape[1]):
            for index in range(counts[record, feature]):
                ordered[np.uintp(places[feature] + index)] = values[source]
                source += np.uintp(1)
            places[feature] += counts[record, feature]
    return ordered


@kernel()
def _join_strings(data: np.ndarray, starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    joined = np.empty(offsets[-1], np.uint8)
    for string in range(len(starts)):
        source, target = starts[string], offsets[string]
        for index in range(offsets[string + 1] - target):
            joined[np.uintp(target + index)] = data[np.uintp(source + index)]
    return joined
