"""Decoded `tf.train.Example` records as an Arrow table, whose types come from the specs alone."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.data.formats.feature_spec import BYTES, FeatureSpec
from ranking.data.formats.tfrecord.example_fields import ABSENT, NO_KIND, NO_STEPS
from ranking.data.formats.tfrecord.examples import Examples


def examples_table(examples: Examples, specs: Sequence[FeatureSpec]) -> pa.Table:
    """The records must fit the specs. An empty list is null where the count is fixed."""
    columns = {}
    for feature, spec in enumerate(specs):
        items = examples.column(feature, spec.kind)
        if spec.kind == BYTES:
            items = items.cast(pa.binary())
        kinds, counts = examples.kinds[:, feature], examples.counts[:, feature]
        if spec.count is None:
            # A feature list of no steps has no kind either, but is an empty list.
            has_no_list = (kinds == NO_KIND) & (examples.forms[:, feature] == NO_STEPS)
            is_null = pa.array((kinds == ABSENT) | has_no_list)
            offsets = offsets_of(counts).astype(np.int32)
            columns[spec.name] = pa.ListArray.from_arrays(offsets, items, mask=is_null)
            continue
        for size in reversed((spec.count,) if spec.shape is None else spec.shape):
            items = pa.FixedSizeListArray.from_arrays(items, size)
        if len(items) < len(counts):
            items = items.take(pa.array(np.cumsum(counts > 0) - 1, mask=counts == 0))
        columns[spec.name] = items
    return pa.table(columns)
