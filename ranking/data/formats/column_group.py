"""Several columns of stored values, read row after row."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.core.kernels.jit import kernel
from ranking.data.formats.arrow_cells import (
    flattened,
    rounded_floats,
    split_bags,
    to_labels,
    to_numbers,
    to_tokens,
    unwrapped,
)
from ranking.data.formats.cells import TokenRule


@dataclass(frozen=True)
class ColumnGroup:
    """N rows of K columns, such as all the dense features. Each cell is a list of values.

    The values lie in Arrow arrays of plain types, each in the order of its cells. A table has one
    array for each column. Records have one for each type, which may differ from cell to cell.
    A value's position counts through the cells of row 0, then those of row 1, and so on.
    """

    names: Sequence[str]
    counts: np.ndarray  # int32 [N, K]: the number of values in each cell
    arrays: Sequence[pa.Array]
    sources: np.ndarray  # int32 [N, K]: which of the arrays holds them

    @staticmethod
    def of_columns(batch: pa.RecordBatch, names: Sequence[str]) -> "ColumnGroup":
        arrays, counts = [], np.empty((len(batch), len(names)), np.int32)
        for column, name in enumerate(names):
            values, counts[:, column] = flattened(unwrapped(batch[name]))
            arrays.append(values)
        sources = np.tile(np.arange(len(names), dtype=np.int32), (len(batch), 1))
        return ColumnGroup(names, counts, arrays, sources)

    def numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """float64 with NaN where missing, and the positions of text that is no number."""
        converted = [to_numbers(array) for array in self.arrays]
        # As bits, so that one compilation serves numbers and tokens.
        bits = self._row_after_row([numbers.view(np.int64) for numbers, _ in converted])
        return bits.view(np.float64), self._positions([others for _, others in converted])

    def labels(self) -> np.ndarray:
        bits = [to_labels(array).view(np.int64) for array in self.arrays]
        return self._row_after_row(bits).view(np.float64)

    def split(self, separator: str) -> "ColumnGroup":
        """With each text cut into the tokens of a bag."""
        arrays = [split_bags(array, separator) for array in self.arrays]
        pieces_before = offsets_of(self._row_after_row([counts for _, counts in arrays]))
        counts = np.diff(pieces_before[self._cell_starts]).astype(np.int32)
        pieces = [pieces for pieces, _ in arrays]
        return ColumnGroup(self.names, counts.reshape(self.counts.shape), pieces, self.sources)

    def tokens(self, encoded: bool, rule: TokenRule) -> np.ndarray:
        return self._row_after_row([to_tokens(array, encoded, rule) for array in self.arrays])

    def rounded_floats(self) -> np.ndarray:
        """int64 [N]: how many floats are too large to tell a whole number from the next."""
        positions = self._positions([rounded_floats(array) for array in self.arrays])
        if not len(positions):
            return np.zeros(len(self.counts), np.int64)
        return np.diff(np.searchsorted(positions, self._cell_starts[:: len(self.names)]))

    def value(self, row: int, column: int, index: int) -> pa.Scalar:
        position = self._cell_starts[row * len(self.names) + column] + index
        return self.arrays[self.sources[row, column]][int(self._indices[position])]

    @functools.cached_property
    def _cell_starts(self) -> np.ndarray:
        return offsets_of(self.counts)

    @functools.cached_property
    def _indices(self) -> np.ndarray:
        """Where each value lies in its array."""
        return self._row_after_row([np.arange(len(array)) for array in self.arrays])

    def _positions(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        """Of the values at these indices, one set for each array. They come sorted."""
        if not any(map(len, indices)):
            return np.empty(0, np.int64)
        marks = [np.zeros(len(array), np.int64) for array in self.arrays]
        for mark, marked in zip(marks, indices, strict=True):
            mark[marked] = 1
        return np.flatnonzero(self._row_after_row(marks))

    def _row_after_row(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Merges int64 values, one part for each array."""
        if len(parts) <= 1:
            return parts[0] if parts else np.empty(0, np.int64)
        cursors = offsets_of(tuple(map(len, parts)))
        return _merge(np.concatenate(parts), cursors, self.counts.ravel(), self.sources.ravel())


@kernel()
def _merge(
    values: np.ndarray, cursors: np.ndarray, counts: np.ndarray, sources: np.ndarray
) -> np.ndarray:
    """`cursors` start where each source's values do."""
    merged, position = np.empty_like(values), 0
    for cell in range(len(counts)):
        source = np.uintp(sources[cell])
        for index in range(cursors[source], cursors[source] + counts[cell]):
            merged[np.uintp(position)] = values[np.uintp(index)]
            position += 1
        cursors[source] += counts[cell]
    return merged
