"""Batches as Arrow tables, and back, without copying."""

import json
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ranking.core.batch import NO_ID, Batch
from ranking.core.errors import DataError
from ranking.core.features import offsets_of
from ranking.data.formats.arrow_cells import TEXT_TYPES, unwrapped

BAG_SIZES = "ranking.bag_sizes"


class Flat(NamedTuple):
    """A column as arrays."""

    values: np.ndarray
    lengths: tuple[np.ndarray, ...]  # for each level of lists, the outermost first


def to_table(batch: Batch, bag_sizes: tuple[int, ...] | None = None) -> pa.Table:
    """Wide columns become tensors, which Ray Data hands out as 2-D arrays."""
    columns = {}
    for name, values in batch.items():
        if name == "ids" and "lengths" in batch:
            offsets = offsets_of(batch["lengths"].sum(axis=1))
            columns[name] = pa.LargeListArray.from_arrays(offsets, values)
        elif values.ndim == 1:
            columns[name] = pa.array(values)
        elif values.shape[1]:
            columns[name] = pa.FixedShapeTensorArray.from_numpy_ndarray(values)
        else:  # Arrow has no tensors of width 0
            columns[name] = pa.array([[]] * len(values), pa.list_(pa.float32(), 0))
    return pa.table(columns, metadata={BAG_SIZES: json.dumps(bag_sizes)} if bag_sizes else None)


def bag_sizes_of(table: pa.Table) -> list[int] | None:
    """How `ids` is cut into bags, if `to_table` was told."""
    metadata = table.schema.metadata or {}
    sizes: list[int] | None = json.loads(metadata.get(BAG_SIZES.encode(), "null"))
    return sizes


def to_arrays(table: pa.Table | Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """One array for each column. A list column gives its values, and `<name>_lengths`.

    Lists within lists add `<name>_lengths_2`, and so on.
    """
    if isinstance(table, Mapping):
        return dict(table)
    columns = zip(table.column_names, table.columns, strict=True)
    flat = {name: flattened(name, column) for name, column in columns}
    arrays = {name: column.values for name, column in flat.items()}
    if "ids" in flat and "lengths" in flat and flat["lengths"].values.ndim == 2:
        del flat["ids"]  # whose lengths are there already, for each feature
    for name, column in flat.items():
        for depth, lengths in enumerate(column.lengths, 1):
            key = f"{name}_lengths" if depth == 1 else f"{name}_lengths_{depth}"
            if key in arrays:
                raise DataError(
                    f"column '{key}' is in the way of the lengths of '{name}'. Rename it."
                )
            arrays[key] = lengths
    return arrays


def flattened(name: str, column: pa.ChunkedArray) -> Flat:
    """The result's type and rank follow from the column's type, whether or not it has nulls.

    A null list is empty. Any other null is NaN, NO_ID, "", or 0 where there is no sign.
    """
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    rows = len(array)
    lengths: list[np.ndarray] = []
    fixed: list[int] = []  # the sizes within the last list
    while True:
        if (shape := _tensor_shape(array)) is not None:
            fixed += shape
            array = _fixed_values(array.storage, math.prod(shape))
        elif isinstance(array, pa.FixedSizeListArray):
            fixed.append(array.type.list_size)
            array = _fixed_values(array, array.type.list_size)
        elif isinstance(array := unwrapped(array), pa.ListArray | pa.LargeListArray):
            for size in fixed:
                lengths.append(np.full(rows, size, np.int64))
                rows *= size
            lengths.append(array.value_lengths().fill_null(0).to_numpy())
            array, fixed = array.flatten(), []
            rows = len(array)
        else:
            return Flat(_filled(name, array).reshape(rows, *fixed), tuple(lengths))


def _tensor_shape(array: pa.Array) -> list[int] | None:
    shape = getattr(array.type, "shape", None)  # Arrow's tensor type, or Ray's
    return None if shape is None or None in shape else list(shape)


def _fixed_values(lists: pa.Array, size: int) -> pa.Array:
    """`size` values for each list, null where the list is."""
    values = lists.flatten()
    if not lists.null_count:
        return values
    is_there = np.repeat(lists.is_valid().to_numpy(zero_copy_only=False), size)
    return values.take(pa.array(np.cumsum(is_there) - 1, mask=~is_there))


def _filled(name: str, array: pa.Array) -> np.ndarray:
    type_ = array.type
    filler: object
    if pa.types.is_floating(type_):
        filler = None  # NumPy gets NaN
    elif pa.types.is_integer(type_):
        filler = NO_ID if pa.types.is_signed_integer(type_) else 0
    elif pa.types.is_boolean(type_):
        filler = False
    elif type_ in TEXT_TYPES:
        filler = ""
    else:
        raise DataError(
            f"column '{name}' holds {type_} values, which no tensor does. "
            "Convert the column, or leave it out."
        )
    if array.null_count and filler is not None:
        array = array.fill_null(filler)
    return np.asarray(array.to_numpy(zero_copy_only=False))
