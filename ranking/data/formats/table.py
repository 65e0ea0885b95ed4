"""Checks Arrow columns and makes rows of them, for every format that stores columns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.core.kernels.jit import kernel
from ranking.data.formats.arrow_cells import (
    flattened,
    is_list,
    rounded_floats,
    shown,
    to_numbers,
    to_tokens,
)
from ranking.data.formats.cells import TokenRule
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.records import (
    BAD_ID,
    BAD_LABEL,
    BAD_NUMBER,
    BAD_WEIGHT,
    ID_BEYOND_TABLE,
    MAX_LISTED_FAULTS,
    NO_LIMIT,
    Decoded,
    Fault,
    describe_value_fault,
)
from ranking.data.formats.tfrecord.decoder import ANY_COUNT, MAX_BAG_SIZE
from ranking.data.rows import MISSING, RawRows

_MAX_WEIGHT = 3e38


class _Flaws:
    """The first thing found wrong with each row. Only the listed rows are put into words."""

    def __init__(self, rows: int) -> None:
        self.is_bad = np.zeros(rows, np.bool_)
        self._causes: list[tuple[np.ndarray, np.ndarray, Callable[[int], str]]] = []

    def of_rows(self, are_bad: np.ndarray, cause: Callable[[int], str]) -> None:
        rows = np.flatnonzero(are_bad)
        self._add(rows, rows, cause)

    def of_values(self, bad: np.ndarray, counts: np.ndarray, cause: Callable[[int], str]) -> None:
        """`bad` are positions among the values, of which row r has `counts[r]`."""
        if len(bad):
            self._add(np.searchsorted(offsets_of(counts), bad, "right") - 1, bad, cause)

    def _add(self, rows: np.ndarray, positions: np.ndarray, cause: Callable[[int], str]) -> None:
        if len(rows):
            self.is_bad[rows] = True
            self._causes.append((rows, positions, cause))

    def cause(self, row: int) -> str:
        rows, positions, cause = next(found for found in self._causes if row in found[0])
        return cause(int(positions[np.searchsorted(rows, row)]))


@dataclass(frozen=True)
class TableLayout:
    """One dense or sparse column may hold all the features of its kind, as one list."""

    columns: Columns
    num_dense: int
    bag_sizes: tuple[int, ...]  # one for each sparse feature, or ANY_COUNT
    encoded: bool
    id_limits: tuple[int, ...]
    rule: TokenRule = "plain"
    bag_features: tuple[int, ...] = ()

    @property
    def names(self) -> list[str]:
        """The columns that `decode` needs."""
        columns = self.columns
        positions = (columns.label, columns.weight, *columns.dense, *columns.sparse)
        return [columns.names[at] for at in positions if at is not None]

    def decode(self, batch: pa.RecordBatch, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        """The columns must be of plain types. Offsets count rows."""
        batch = batch.slice(skip)
        flaws = _Flaws(len(batch))
        label = self._scalars(batch, self.columns.label, BAD_LABEL, flaws)
        weight = self._scalars(batch, self.columns.weight, BAD_WEIGHT, flaws)
        rows = RawRows(label, weight, self._dense(batch, flaws), *self._bags(batch, flaws))
        sparse = [batch[name] for name in self.columns.names_of(self.columns.sparse)]
        if len(sparse) == len(self.bag_sizes):
            scalars = [at for at in self.bag_features if not is_list(sparse[at].type)]
            rows = rows.with_empty_bags(scalars)
        good = np.flatnonzero(~flaws.is_bad)[:limit]
        records = int(good.max(initial=-1)) + 1 if len(good) == limit else len(batch)
        bad = np.flatnonzero(flaws.is_bad[:records]).tolist()
        rows = rows.select(~flaws.is_bad) if bad else rows
        faults = [
            Fault(skip + row, skip + row, flaws.cause(row)) for row in bad[:MAX_LISTED_FAULTS]
        ]
        rounded = np.concatenate([_rows_with_rounded_floats(column[:records]) for column in sparse])
        return Decoded(
            rows.slice(0, len(good)),
            skip + good,
            skip + records,
            len(bad),
            faults,
            len(rounded),
            skip + int(rounded.min(initial=records)),
        )

    def _scalars(
        self, batch: pa.RecordBatch, column: int | None, code: int, flaws: _Flaws
    ) -> np.ndarray:
        """The labels or the weights."""
        if column is None:
            return np.full(len(batch), code == BAD_WEIGHT, np.float32)
        name = self.columns.names[column]
        cells, counts = flattened(batch[name])
        _check_counts(name, counts, counts != 1, "expected 1", flaws)
        values, _ = to_numbers(cells)
        if code == BAD_LABEL:
            are_good = (values == 0) | (values == 1)
        else:
            are_good = (values >= 0) & (values < _MAX_WEIGHT)
        flaws.of_values(np.flatnonzero(~are_good), counts, _cause(code, name, cells))
        return _as_matrix(values, counts, 1)[:, 0]

    def _dense(self, batch: pa.RecordBatch, flaws: _Flaws) -> np.ndarray:
        dense = np.empty((len(batch), self.num_dense), np.float32)
        width = self.num_dense // max(1, len(self.columns.dense))
        for slot, column in enumerate(self.columns.dense):
            name = self.columns.names[column]
            cells, counts = flattened(batch[name])
            are_wrong = (counts != width) & (counts != 0)
            _check_counts(name, counts, are_wrong, f"expected {width}", flaws)
            values, unreadable = to_numbers(cells)
            flaws.of_values(unreadable, counts, _cause(BAD_NUMBER, name, cells))
            dense[:, slot : slot + width] = _as_matrix(values, counts, width)
        return dense

    def _bags(self, batch: pa.RecordBatch, flaws: _Flaws) -> tuple[np.ndarray, np.ndarray]:
        """The tokens, bag after bag, and the lengths [N, F]."""
        names = [self.columns.names[column] for column in self.columns.sparse]
        if len(names) < len(self.bag_sizes):
            return self._bags_in_one_list(names[0], batch, flaws)
        parts, lengths = [], np.empty((len(batch), len(names)), np.int32)
        for feature, (name, size) in enumerate(zip(names, self.bag_sizes, strict=True)):
            cells, counts = flattened(batch[name])
            too_long = counts > MAX_BAG_SIZE
            _check_counts(name, counts, too_long, f"the limit is {MAX_BAG_SIZE}", flaws)
            if size != ANY_COUNT:
                remedy = f"expected {size} (features.multi_hot_sizes)"
                is_just_missing = (counts == 0) & (size == 1 and self.rule == "plain")
                _check_counts(name, counts, (counts != size) & ~is_just_missing, remedy, flaws)
            limits = np.broadcast_to(self.id_limits[feature], len(cells))
            parts.append(self._tokens(name, cells, counts, limits, flaws))
            lengths[:, feature] = counts
        starts = offsets_of(tuple(map(len, parts)))
        return _row_after_row(np.concatenate(parts), starts, lengths), lengths

    def _bags_in_one_list(
        self, name: str, batch: pa.RecordBatch, flaws: _Flaws
    ) -> tuple[np.ndarray, np.ndarray]:
        cells, counts = flattened(batch[name])
        width = sum(self.bag_sizes)
        fits = counts == width
        _check_counts(name, counts, ~fits, f"expected {width}", flaws)
        if not fits.all():
            cells, counts = cells.filter(np.repeat(fits, counts)), counts * fits
        limits = np.tile(np.repeat(self.id_limits, self.bag_sizes), len(cells) // width)
        lengths = fits[:, None] * np.array(self.bag_sizes, np.int32)
        return self._tokens(name, cells, counts, limits, flaws), lengths

    def _tokens(
        self, name: str, cells: pa.Array, counts: np.ndarray, limits: np.ndarray, flaws: _Flaws
    ) -> np.ndarray:
        """`limits` has the table size of each cell."""
        tokens = to_tokens(cells, self.encoded, self.rule)
        if not self.encoded:
            return tokens

        def cause(at: int) -> str:
            code = BAD_ID if tokens[at] < MISSING else ID_BEYOND_TABLE
            return describe_value_fault(code, name, shown(cells, at), limits[at])

        flaws.of_values(np.flatnonzero((tokens < MISSING) | (tokens >= limits)), counts, cause)
        return tokens


def _rows_with_rounded_floats(column: pa.Array) -> np.ndarray:
    """A row comes once for each."""
    if not pa.types.is_floating(column.type.value_type if is_list(column.type) else column.type):
        return np.empty(0, np.int64)
    cells, counts = flattened(column)
    return np.searchsorted(offsets_of(counts), rounded_floats(cells), "right") - 1


def _cause(code: int, name: str, cells: pa.Array) -> Callable[[int], str]:
    return lambda at: describe_value_fault(code, name, shown(cells, at), 0)


def _check_counts(
    name: str, counts: np.ndarray, are_wrong: np.ndarray, remedy: str, flaws: _Flaws
) -> None:
    flaws.of_rows(are_wrong, lambda row: f"{name} has {counts[row]} values; {remedy}")


def _as_matrix(values: np.ndarray, counts: np.ndarray, width: int) -> np.ndarray:
    """float32 [N, width]; NaN in the rows that have another number of values."""
    fits = counts == width
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    if fits.all():
        return values.reshape(-1, width)
    matrix = np.full((len(counts), width), np.nan, np.float32)
    matrix[fits] = values[np.repeat(fits, counts)].reshape(-1, width)
    return matrix


@kernel()
def _row_after_row(tokens: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Reorders tokens that come feature after feature, each feature's from its start."""
    ordered, cursors, position = np.empty_like(tokens), starts.copy(), 0
    for row in range(lengths.shape[0]):
        for feature in range(lengths.shape[1]):
            for index in range(cursors[feature], cursors[feature] + lengths[row, feature]):
                ordered[np.uintp(position)] = tokens[np.uintp(index)]
                position += 1
            cursors[feature] += lengths[row, feature]
    return ordered
