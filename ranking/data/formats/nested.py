"""Nested Arrow columns as flat ones: a struct's fields, and Spark's vectors."""

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.core.limits import MAX_COLUMNS
from ranking.data.formats.arrow_cells import flattened, to_numbers

_VECTOR = pa.struct(
    {
        "type": pa.int64(),
        "size": pa.int64(),
        "indices": pa.large_list(pa.int64()),
        "values": pa.large_list(pa.float64()),
    }
)
_DENSE_VECTOR = 1


def flat_table(table: pa.Table) -> pa.Table:
    """With a column `user.shop` for each field of a struct, and a list for each vector.

    A struct's first field takes its place and the others come last, so that no column moves.
    """
    if not any(map(pa.types.is_struct, table.schema.types)):
        return table
    columns = list(zip(table.column_names, table.columns, strict=True))
    at = 0
    while at < len(columns):
        name, column = columns[at]
        fields = column.type.names if pa.types.is_struct(column.type) else []
        if fields == _VECTOR.names:
            columns[at] = name, _vectors(column.combine_chunks())
        elif fields:
            names = (f"{name}.{field}" for field in fields)
            columns[at], *others = zip(names, column.flatten(), strict=True)
            columns += others
        else:
            at += 1
    return pa.table([column for _, column in columns], [name for name, _ in columns])


def _vectors(vectors: pa.StructArray) -> pa.Array:
    """As lists of all their values. One past the limit is cut there, and refused if it is used."""
    # A field that is null in every row of a DataFrame has no type.
    kinds, sizes, indices, values = vectors.cast(_VECTOR).flatten()
    (indices, _), (values, counts) = flattened(indices), flattened(values)
    is_dense = to_numbers(kinds)[0] == _DENSE_VECTOR
    lengths = np.where(is_dense, counts, np.nan_to_num(to_numbers(sizes)[0]))
    lengths = lengths.clip(0, MAX_COLUMNS + 1).astype(np.int64)
    rows = np.repeat(np.arange(len(vectors)), counts)
    places = np.arange(len(values)) - offsets_of(counts)[rows]
    places[~is_dense[rows]] = indices.to_numpy()
    offsets, fits = offsets_of(lengths), (places >= 0) & (places < lengths[rows])
    numbers = np.zeros(offsets[-1])
    numbers[(offsets[rows] + places)[fits]] = to_numbers(values)[0][fits]
    return pa.LargeListArray.from_arrays(offsets, numbers)
