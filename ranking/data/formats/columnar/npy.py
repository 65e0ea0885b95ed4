"""The reader of a day in MLPerf's NumPy layout. Its unit is the row."""

import re
import zlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice, pairwise

import numpy as np
import pyarrow as pa

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.byte_ranges import read_ranges
from ranking.data.formats.columnar.npy_array import StoredArray, array_in, arrays_in
from ranking.data.formats.columnar.npy_days import Day, day_of
from ranking.data.formats.columns.roles import Columns, LayoutError, listed
from ranking.data.formats.columns.tokens_or_ids import holds_ids
from ranking.data.formats.compression.content import Content
from ranking.data.formats.reader import Detected, Piece, ReadSettings
from ranking.data.formats.records import NO_LIMIT, Decoded, Fault
from ranking.data.formats.table import TableLayout, required_bag_sizes

WRONG_START = "it does not start as a NumPy array does, so it is another format or damaged"

_PIECE_VALUES = 1 << 19
_NAMES = (
    "A day is day_D_labels.npy, day_D_dense.npy, and day_D_sparse.npy or "
    "day_D_sparse_multi_hot.npz, in one folder"
)
_NOT_WRAPPED = (
    ". To take such ids modulo the table size, as MLPerf does, add features.wrap_ids=true"
)


@dataclass(frozen=True)
class NpyReader:
    arrays: tuple[StoredArray, ...]  # one for each of the layout's columns
    layout: TableLayout
    detected: Detected

    @property
    def stated_rows(self) -> int:
        return self.arrays[0].rows

    def is_ready(self) -> bool:
        return True

    def pieces(self, seek_points: list[list[int]], whole: bool) -> Generator[Piece, None, None]:
        checksums = {array: array.checksums[0] for array in self.arrays if array.checksums}
        for start, stop in self._ranges(0):
            matrices = self._read(start, stop)
            checksums = {a: zlib.crc32(matrices[a].data, crc) for a, crc in checksums.items()}
            yield Piece(start, stop, self._batch(matrices))
        for array, checksum in checksums.items():
            array.verify(checksum)

    def fetch(self, start: int, stop: int, seek_points: np.ndarray) -> pa.RecordBatch:
        return self._batch(self._read(start, stop))

    def decode(self, data: pa.RecordBatch, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        decoded = self.layout.decode(data, skip, limit)
        return replace(decoded, faults=list(map(self._explained, decoded.faults)))

    def place(self, record: int, offset: int) -> str:
        return f"row {record + 1}"

    def cell_batches(self, columns: Sequence[int], first: int) -> Iterator[list[pa.Array]]:
        for start, stop in self._ranges(first):
            yield self._batch(self._read(start, stop)).select(columns).columns

    def _ranges(self, first: int) -> Iterator[tuple[int, int]]:
        size = max(1, _PIECE_VALUES // sum(array.width for array in self.arrays))
        return pairwise([*range(first, self.stated_rows, size), self.stated_rows])

    def _read(self, start: int, stop: int) -> dict[StoredArray, np.ndarray]:
        matrices = {}
        for file, arrays in groupby(self.arrays, lambda array: array.file):
            wanted = {array: array.byte_ranges(start, stop) for array in arrays}
            contents = iter(read_ranges(file, [*chain(*wanted.values())], may_map=True))
            for array, ranges in wanted.items():
                matrices[array] = array.matrix(ranges, list(islice(contents, len(ranges))))
        return matrices

    def _batch(self, matrices: dict[StoredArray, np.ndarray]) -> pa.RecordBatch:
        columns = []
        for array, matrix in matrices.items():
            dtype = matrix.dtype.newbyteorder("=")
            if dtype.char in "?eg":  # bool, and the floats that Arrow's decoder does not take
                dtype = np.dtype(np.float64)
            values = pa.array(matrix.astype(dtype, copy=False).ravel())
            columns.append(pa.FixedSizeListArray.from_arrays(values, array.width))
        return pa.record_batch(columns, names=self.layout.names)

    def _explained(self, fault: Fault) -> Fault:
        cause = fault.cause.replace("the label is", f"the label in {self.layout.names[0]} is")
        return replace(fault, cause=cause + _NOT_WRAPPED if "beyond its table" in cause else cause)


def recognizes(head: bytes) -> bool:
    return re.match(rb"\x93NUMPY|PK\x03\x04.{26}[ -~]+\.npy", head, re.DOTALL) is not None


def open_file(content: Content, head: bytes, settings: ReadSettings) -> NpyReader:
    day, choice = day_of(content.file), settings.columns
    if day is None:
        raise LayoutError(f"its name does not say which array it is.\n{_NAMES}")
    if choice.without_keys() != choice:
        raise LayoutError("NumPy arrays have no named columns. Remove the data.*_column keys")
    has_labels = settings.needs_label or day.labels.exists()
    labels = [_sibling(day.labels)] if has_labels else []
    dense = [_sibling(day.dense)] if choice.num_dense else []
    sparse = _sparse_arrays(day, choice.num_sparse)
    widths = tuple(array.width for array in sparse)
    bag_sizes = widths if sparse[0].member else required_bag_sizes(settings, widths)
    if not sparse[0].member and choice.num_sparse == 1:
        bag_sizes = widths
    arrays = (*labels, *dense, *sparse)
    _check_rows(arrays)
    _check_width(labels, 1, "Give one label a row")
    _check_width(dense, choice.num_dense, "Set features.num_dense")
    if not sparse[0].member:
        _check_width(sparse, sum(bag_sizes), "Set features.num_sparse")

    positions, first_sparse = tuple(range(len(arrays))), len(labels) + len(dense)
    columns = Columns(
        names=tuple(f"member {a.member}" if a.member else a.file.name for a in arrays),
        label=0 if labels else None,
        weight=None,
        id=None,
        dense=positions[len(labels) : first_sparse],
        sparse=positions[first_sparse:],
        is_named=False,
    )
    encoded = holds_ids(settings.encoded, "encoded")
    layout = TableLayout(
        columns, choice.num_dense, bag_sizes, encoded, settings.limits, settings.rule
    )
    details = "multi-hot" if max(bag_sizes) > 1 else "one-hot"
    return NpyReader(arrays, layout, Detected("npy", details, columns, encoded, "encoded"))


def _sibling(file: Location) -> StoredArray:
    if not file.exists():
        raise LayoutError(f"{file.name} is missing beside it.\n{_NAMES}")
    return array_in(file)


def _sparse_arrays(day: Day, count: int) -> list[StoredArray]:
    if day.sparse.name.endswith(".npy"):
        return [_sibling(day.sparse)]
    members, names = arrays_in(day.sparse), list(map(str, range(count)))
    if members.keys() != set(names):
        raise DataError(
            f"{day.sparse}: expected the members 0 to {count - 1}, one for each sparse feature. "
            f"It has: {listed(list(members))}.\nSet features.num_sparse, or rename them."
        )
    return [members[name] for name in names]


def _check_rows(arrays: tuple[StoredArray, ...]) -> None:
    first = arrays[0]
    for array in arrays:
        if array.rows != first.rows:
            raise DataError(
                f"{array} has {array.rows} rows, but {first} has {first.rows}.\n"
                "A day's files must hold the same rows; make or copy them again together."
            )


def _check_width(arrays: list[StoredArray], width: int, remedy: str) -> None:
    for array in arrays:
        if array.width != width:
            raise DataError(f"{array} has {array.width} columns; expected {width}.\n{remedy}.")
