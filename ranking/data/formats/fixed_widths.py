"""The fast path of tables: each column has as many values in every row, and is converted whole."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from ranking.core.kernels.intrinsics import copy_from_address
from ranking.core.kernels.jit import kernel
from ranking.data.formats.arrow_cells import (
    by_dictionary,
    flattened,
    is_list,
    rounded_floats,
    to_labels,
    to_numbers,
    to_tokens,
)
from ranking.data.formats.cells import TokenRule

_MOVE_BYTES = 64  # one or two instructions
_TILE_ROWS = 32


class IrregularError(Exception):
    """These rows need the general route, which can also say what is wrong with them."""


def labels_of(column: pa.Array) -> np.ndarray:
    return _one_a_row(_matrix(column, to_labels))


def weights_of(column: pa.Array) -> np.ndarray:
    return _one_a_row(_matrix(column, _numbers))


def dense_of(column: pa.Array) -> np.ndarray:
    """float32 [N, width]."""
    return _matrix(column, _floats)


def tokens_of(column: pa.Array, encoded: bool, rule: TokenRule) -> np.ndarray:
    """[N, width]. Bags of int32 ids stay so, which halves each later pass over them."""

    def convert(cells: pa.Array) -> np.ndarray:
        if encoded and cells.type == pa.int32() and not cells.null_count:
            return np.asarray(cells.to_numpy())
        if len(rounded_floats(cells)):
            raise IrregularError
        return to_tokens(cells, encoded, rule)

    return _matrix(column, convert)


def side_by_side(matrices: Sequence[np.ndarray], rows: int, dtype: type) -> np.ndarray:
    """As `np.hstack`, which would go through the whole result for each matrix."""
    return _joined(matrices, rows, dtype, finds_highest=False)[0]


def ids_side_by_side(matrices: Sequence[np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Of int32, with each column's highest value as uint32, in which one below 0 is very high."""
    return _joined(matrices, rows, np.int32, finds_highest=True)


def _joined(
    matrices: Sequence[np.ndarray], rows: int, dtype: type, finds_highest: bool
) -> tuple[np.ndarray, np.ndarray]:
    parts: list[np.ndarray] = [
        np.ascontiguousarray(matrix, dtype).reshape(rows, -1) for matrix in matrices
    ]
    addresses = np.array([part.ctypes.data for part in parts], np.int64)
    row_bytes = np.array([part.shape[1] * part.itemsize for part in parts], np.int64)
    joined: np.ndarray = np.empty((rows, sum(part.shape[1] for part in parts)), dtype)
    highest = np.zeros(joined.shape[1] if finds_highest else 0, np.uint32)
    _interleave(addresses, row_bytes, rows, joined.reshape(-1).view(np.uint8), highest)
    return joined, highest


def _matrix(column: pa.Array, convert: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
    rows = len(column)
    if isinstance(column, pa.DictionaryArray):
        return by_dictionary(column, convert)[:, None]
    if isinstance(column, pa.FixedSizeListArray) and not column.null_count:
        size = column.type.list_size
        column = column.values.slice(column.offset * size, rows * size)
    elif is_list(column.type):
        column, counts = flattened(column)
        if (counts != counts[0]).any():
            raise IrregularError
    if not len(column):
        raise IrregularError
    return convert(column).reshape(rows, -1)


def _one_a_row(matrix: np.ndarray) -> np.ndarray:
    if matrix.shape[1] != 1:
        raise IrregularError
    return matrix[:, 0]


def _numbers(cells: pa.Array) -> np.ndarray:
    numbers, not_numbers = to_numbers(cells)
    if len(not_numbers):
        raise IrregularError
    return numbers


def _floats(cells: pa.Array) -> np.ndarray:
    if cells.type == pa.float32() and not cells.null_count:
        return np.asarray(cells.to_numpy())
    with np.errstate(over="ignore"):
        return _numbers(cells).astype(np.float32)


@kernel(_nrt=False)
def _interleave(
    addresses: np.ndarray, row_bytes: np.ndarray, rows: int, joined: np.ndarray, highest: np.ndarray
) -> None:
    """A tile of rows at a time, which stays in the nearest cache."""
    width, words, has_wide_parts = len(joined) // rows, joined.view(np.uint32), False
    for size in row_bytes:
        has_wide_parts |= size > 8
    for first in range(0, rows, _TILE_ROWS):
        stop, column = min(first + _TILE_ROWS, rows), 0
        # Whole moves overshoot, and what comes later overwrites that. The last rows have no room.
        has_room = stop + _MOVE_BYTES // 4 <= rows
        for row in range(first, stop if has_wide_parts else first):
            place = row * width
            for part in range(len(addresses)):
                size = row_bytes[part]
                start = addresses[part] + row * size
                if size > 8 and has_room:
                    for done in range(0, size, _MOVE_BYTES):
                        copy_from_address(start + done, joined, place + done, _MOVE_BYTES)
                elif size > 8:
                    copy_from_address(start, joined, place, size)
                place += size
        for part in range(len(addresses)):
            address, size = addresses[part], row_bytes[part]
            if size == 4:
                for row in range(first, stop):
                    copy_from_address(address + row * 4, joined, row * width + column, 4)
            elif size == 8:
                for row in range(first, stop):
                    copy_from_address(address + row * 8, joined, row * width + column, 8)
            column += size
        for row in range(first, stop if len(highest) else first):
            values = words[row * len(highest) : (row + 1) * len(highest)]
            for at in range(len(highest)):
                highest[at] = max(highest[at], values[at])
