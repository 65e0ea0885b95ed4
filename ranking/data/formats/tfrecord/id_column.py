"""The values that tell the rows of a TFRecord file apart."""

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.reader import IdColumnError
from ranking.data.formats.tfrecord import framing
from ranking.data.formats.tfrecord.examples import decode_examples


def ids_at(
    data: np.ndarray, columns: Columns, record_starts: np.ndarray, rows_within: np.ndarray | int
) -> pa.Array:
    """Of rows given by the offset of their record, and their number within it."""
    assert columns.id is not None
    offsets, _ = framing.record_offsets(data)
    examples = decode_examples(data, offsets, [columns.names[columns.id]])
    kinds, counts = examples.kinds[:, 0], examples.counts[:, 0]
    records = np.searchsorted(offsets, record_starts)
    found = np.unique(kinds[records]).tolist()
    if (counts[records] <= rows_within).any() or len(found) != 1:
        raise IdColumnError("is missing from some rows, or changes its type")
    firsts = offsets_of(np.where(kinds == found[0], counts, 0))
    return examples.column(0, found[0]).take(firsts[records] + rows_within)
