"""Makes rows of typed columns, for every format but text."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.data.formats.arrow_cells import is_list, is_text, shown
from ranking.data.formats.cells import TokenRule
from ranking.data.formats.column_group import ColumnGroup
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.fixed_widths import (
    IrregularError,
    dense_of,
    ids_side_by_side,
    labels_of,
    side_by_side,
    tokens_of,
    weights_of,
)
from ranking.data.formats.reader import ReadSettings
from ranking.data.formats.records import NO_LIMIT, Decoded
from ranking.data.formats.row_check import ANY_COUNT, NOT_A_NUMBER, RowCheck, Unchecked
from ranking.data.rows import RawRows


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

    @functools.cached_property
    def names_by_role(self) -> list[tuple[str, ...]]:
        """Of the label, the weight, the dense and the sparse columns. Any but the last may lack."""
        columns = self.columns
        label, weight = (() if at is None else (at,) for at in (columns.label, columns.weight))
        return list(map(columns.names_of, (label, weight, columns.dense, columns.sparse)))

    @property
    def names(self) -> list[str]:
        """The columns that `decode` needs."""
        return [name for names in self.names_by_role for name in names]

    @property
    def has_one_sparse_list(self) -> bool:
        return len(self.columns.sparse) < len(self.bag_sizes)

    @functools.cached_property
    def check(self) -> RowCheck:
        return RowCheck(
            self.columns,
            self.encoded,
            self.id_limits,
            self.bag_sizes,
            empty_is_missing=self.rule == "plain",
        )

    def decode(self, batch: pa.RecordBatch, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        """The columns must be of plain types, or dictionaries of them. Offsets count rows."""
        try:
            rows = self._regular_rows(batch.slice(skip, min(limit, len(batch))))
            decoded = Decoded(rows, np.arange(skip, skip + len(rows)), skip + len(rows), 0, [])
        except IrregularError:
            rest = batch.slice(skip)
            groups = [ColumnGroup.of_columns(rest, names) for names in self.names_by_role]
            found = self.unchecked(groups, skip, np.arange(skip, len(batch)))
            decoded = self.check.keep_good(found, limit)
        if self.has_one_sparse_list:
            return decoded
        kinds = [batch[name].type for name in self.names_by_role[-1]] if self.bag_features else []
        scalars = [at for at in self.bag_features if not holds_bags(kinds[at], self.columns)]
        return replace(decoded, rows=decoded.rows.with_empty_bags(scalars))

    def decode_all(self, batches: Sequence[pa.RecordBatch], skip: int, limit: int) -> Decoded:
        """As `decode`, of batches that follow one another."""
        parts, first = [], 0
        for batch in batches:
            part = self.decode(batch, min(max(0, skip - first), len(batch)), limit)
            parts.append(part.moved_on(first))
            first, limit = first + len(batch), limit - len(part.rows)
            if not limit:
                break
        return Decoded.join(parts)

    def _regular_rows(self, batch: pa.RecordBatch) -> RawRows:
        """Where all are good, and each column has as many values in every row."""
        count, spelling = len(batch), self.columns.spelling
        if not count or spelling.bag_separator or spelling.click is not None:
            raise IrregularError
        label, weight, dense, sparse = ([batch[n] for n in names] for names in self.names_by_role)
        numbers = list(map(dense_of, dense))
        tokens = [tokens_of(column, self.encoded, self.rule) for column in sparse]
        sizes = tuple(matrix.shape[1] for matrix in tokens)
        if self.has_one_sparse_list and sizes == (sum(self.bag_sizes),):
            sizes = self.bag_sizes
        widths = tuple(matrix.shape[1] for matrix in numbers)
        if widths != self.columns.widths(self.num_dense) or len(sizes) != len(self.bag_sizes):
            raise IrregularError
        highest = None
        if all(matrix.dtype == np.int32 for matrix in tokens):
            joined, by_place = ids_side_by_side(tokens, count)
            highest = np.maximum.reduceat(by_place, offsets_of(sizes)[:-1])
        if highest is None or highest.max() >= 2**31:
            joined, highest = side_by_side(tokens, count, np.int64), None
        rows = RawRows(
            labels_of(label[0]) if label else np.zeros(count),
            weights_of(weight[0]) if weight else np.ones(count),
            side_by_side(numbers, count, np.float32),
            joined.ravel(),
            np.tile(np.array(sizes, np.int32), (count, 1)),
            highest,
        )
        if not self.check.passes(rows):
            raise IrregularError
        return replace(
            rows, label=rows.label.astype(np.float32), weight=rows.weight.astype(np.float32)
        )

    def unchecked(
        self, groups: Sequence[ColumnGroup], first_record: int, offsets: np.ndarray
    ) -> Unchecked:
        """Every row, from a group for each role. A wrong number of values leaves it undecoded."""
        label, weight, dense, sparse = groups
        if (separator := self.columns.spelling.bag_separator) and not self.has_one_sparse_list:
            sparse = sparse.split(separator)
        widths = self.columns.widths(self.num_dense)
        is_other_width = dense.counts != np.array(widths, np.int32)
        miscounts = [
            _Miscounts(label, [1], label.counts != 1),
            _Miscounts(weight, [1], weight.counts != 1),
            _Miscounts(dense, widths, is_other_width & (dense.counts > 0)),
        ]
        lengths = sparse.counts
        if self.has_one_sparse_list:
            width = sum(self.bag_sizes)
            miscounts.append(_Miscounts(sparse, [width], sparse.counts != width))
            lengths = _cut_into_bags(sparse.counts[:, 0], self.bag_sizes)
        rows = RawRows(
            label=_scalars(label.labels(), label.counts, default=0),
            weight=_scalars(weight.numbers()[0], weight.counts, default=1),
            dense=_dense(dense, widths),
            tokens=sparse.tokens(self.encoded, self.rule),
            lengths=lengths,
        )

        def quote(row: int, column: int, index: int) -> str:
            name = self.columns.names[column]
            group = next(group for group in (label, weight, dense, sparse) if name in group.names)
            return shown(group.value(row, group.names.index(name), index))

        def why_undecoded(row: int) -> str:
            return next(wrong.cause(row) for wrong in miscounts if wrong.cells[row].any())

        undecoded = np.asarray(np.hstack([wrong.cells for wrong in miscounts]).any(axis=1))
        rounded = sparse.rounded_floats()
        return Unchecked(
            rows, first_record, offsets, quote, undecoded, why_undecoded, rewritten=rounded
        )


def holds_bags(kind: pa.DataType, columns: Columns) -> bool:
    """Of a sparse column's plain type."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return is_list(kind) or (is_text(kind) and columns.spelling.bag_separator is not None)


def required_bag_sizes(settings: ReadSettings, usual: Sequence[float]) -> tuple[int, ...]:
    """What each row must hold. `usual` is the usual number of values in each sparse column."""
    count, sizes = settings.columns.num_sparse, settings.bag_sizes
    if len(usual) < count:  # they are all in one list
        return sizes if sizes and usual[0] == sum(sizes) else (1,) * count
    if sizes is None:
        return (ANY_COUNT,) * count
    return sizes if max(usual) > 1 else (1,) * count  # one-hot rows are expanded later


@dataclass(frozen=True)
class _Miscounts:
    group: ColumnGroup
    expected: Sequence[int]  # in each column
    cells: np.ndarray  # bool [N, K]: those with another number of values

    def cause(self, row: int) -> str:
        column = int(self.cells[row].argmax())
        name, count = self.group.names[column], self.group.counts[row, column]
        return f"{name} has {count} values; expected {self.expected[column]}"


def _scalars(values: np.ndarray, counts: np.ndarray, default: float) -> np.ndarray:
    """float64 [N]: the labels or the weights, from one column or none."""
    if not counts.shape[1]:
        return np.full(len(counts), default, np.float64)
    return _as_matrix(values, counts, (1,))[:, 0]


def _dense(columns: ColumnGroup, widths: tuple[int, ...]) -> np.ndarray:
    numbers, not_numbers = columns.numbers()
    with np.errstate(over="ignore"):
        numbers = numbers.astype(np.float32)
    numbers[not_numbers] = NOT_A_NUMBER
    return _as_matrix(numbers, columns.counts, widths)


def _as_matrix(values: np.ndarray, counts: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:
    """[N, sum of the widths], with NaN for the cells that have another number of values."""
    fits = counts == np.array(widths, np.int32)
    if fits.all():
        return values.reshape(len(counts), sum(widths))
    matrix = np.full((len(counts), sum(widths)), np.nan, values.dtype)
    matrix[np.repeat(fits, widths, axis=1)] = values[np.repeat(fits.ravel(), counts.ravel())]
    return matrix


def _cut_into_bags(counts: np.ndarray, bag_sizes: tuple[int, ...]) -> np.ndarray:
    """The lengths, int32 [N, F]. A list of another size goes whole into the first bag."""
    lengths = np.tile(np.array(bag_sizes, np.int32), (len(counts), 1))
    misfits = counts != sum(bag_sizes)
    lengths[misfits] = 0
    lengths[misfits, 0] = counts[misfits]
    return lengths
