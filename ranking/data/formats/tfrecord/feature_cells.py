"""Any feature of a TFRecord file as it is stored, whatever its role."""

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of, runs_of
from ranking.data.formats.reader import ColumnError
from ranking.data.formats.tfrecord.examples import Examples


def feature_cells(
    examples: Examples,
    name: str,
    records: np.ndarray,
    rows_within: np.ndarray | int = 0,
    record_rows: np.ndarray | int = 1,
) -> pa.Array:
    """A list for each row, which is given by its record and its number among that one's rows."""
    feature = examples.names.index(name)
    kinds, counts = examples.kinds[:, feature], examples.counts[:, feature]
    found = np.unique(kinds[records][counts[records] > 0]).tolist()
    if not found:
        return pa.nulls(len(records))
    if len(found) > 1:
        raise ColumnError(name, "changes its type")
    sizes, spare = np.divmod(counts[records], record_rows)
    if spare.any():
        raise ColumnError(name, "has values that a record's rows cannot share equally")
    firsts = offsets_of(np.where(kinds == found[0], counts, 0))[records] + rows_within * sizes
    values = examples.column(feature, found[0]).take(runs_of(firsts, sizes))
    return pa.LargeListArray.from_arrays(offsets_of(sizes), values)
