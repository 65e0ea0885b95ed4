"""The reader of HugeCTR's raw binary files. Its unit is the row.

A row is an int32 label, the float32 dense values, and the int32 ids of each bag in turn. There is
no header, so the settings give the row's size, and the first rows must bear it out.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranking.core.errors import DataError
from ranking.core.features import MLPERF_BAG_SIZES, offsets_of
from ranking.core.system.storage import Location
from ranking.data.formats.byte_ranges import read_ranges
from ranking.data.formats.columns.roles import Columns, LayoutError, numbered_columns
from ranking.data.formats.columns.tokens_or_ids import holds_ids
from ranking.data.formats.compression.content import Content
from ranking.data.formats.reader import Detected, Piece, ReadSettings
from ranking.data.formats.records import NO_LIMIT, Decoded
from ranking.data.formats.table import TableLayout

WRONG_START = "it does not start with an int32 label of 0 or 1, so it is another format or damaged"

_WORD = np.dtype("<i4")
_PIECE_WORDS = 1 << 19
_FLOAT_ONE = int(np.float32(1).view(np.int32))  # some converters write the label as a float too
_LABELS = (0, 1, _FLOAT_ONE)
_TINY = 1e-30  # as floats, the integers up to 200 million are smaller
_STORED = Columns(("label", "dense", "ids"), 0, None, None, (1,), (2,), is_named=False)
_STORED_WITHOUT_DENSE = Columns(("label", "ids"), 0, None, None, (), (1,), is_named=False)


@dataclass(frozen=True)
class HugeCtrReader:
    file: Location
    stated_rows: int
    layout: TableLayout
    detected: Detected

    @property
    def _width(self) -> int:
        return 1 + self.layout.num_dense + sum(self.layout.bag_sizes)

    def is_ready(self) -> bool:
        return True

    def pieces(self, seek_points: list[list[int]], whole: bool) -> Generator[Piece, None, None]:
        return self._pieces(0)

    def cell_batches(self, columns: Sequence[int], first: int) -> Iterator[list[pa.Array]]:
        num_dense = self.layout.num_dense
        edges = offsets_of(self.layout.bag_sizes).tolist()
        for piece in self._pieces(first):
            label, *dense, ids = piece.data.columns
            cells = [label, *(pc.list_element(dense[0], at) for at in range(num_dense))]
            cells += [pc.list_slice(ids, *bag) for bag in pairwise(edges)]
            yield [cells[at] for at in columns]

    def _pieces(self, first: int) -> Generator[Piece, None, None]:
        size = max(1, _PIECE_WORDS // self._width)
        for start in range(first, self.stated_rows, size):
            stop = min(start + size, self.stated_rows)
            yield Piece(start, stop, self._read(start, stop))

    def fetch(self, start: int, stop: int, seek_points: np.ndarray) -> pa.RecordBatch:
        return self._read(start, stop)

    def decode(self, data: pa.RecordBatch, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        return self.layout.decode(data, skip, limit)

    def place(self, record: int, offset: int) -> str:
        return f"row {record + 1}"

    def _read(self, start: int, stop: int) -> pa.RecordBatch:
        row_bytes = self._width * _WORD.itemsize
        size = self.stated_rows * row_bytes
        wanted, end = range(start * row_bytes, stop * row_bytes), range(size - 1, size + 1)
        content, last = read_ranges(self.file, [wanted, end], may_map=True)
        if len(last) != 1:
            raise DataError(f"{self.file} has changed since it was scanned.\nRun again.")
        words = content.view(_WORD)
        label, dense, ids = _split(words.reshape(-1, self._width), self.layout.num_dense)
        lists = [
            pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])
            for matrix in (dense, ids)
            if matrix.shape[1]
        ]
        labels = pa.array(np.where(label == _FLOAT_ONE, 1, label))
        return pa.record_batch([labels, *lists], names=self.layout.names)


def recognizes(head: bytes) -> bool:
    """A label, and then not just the zeros that a failed copy leaves."""
    has_label = int.from_bytes(head[:4], "little") in _LABELS
    return has_label and len(head) >= 8 and any(head[:512])


def open_file(content: Content, head: bytes, settings: ReadSettings) -> HugeCtrReader:
    choice = settings.columns
    if choice.without_keys() != choice:
        raise LayoutError("HugeCTR's files have no named columns. Remove the data.*_column keys")
    num_dense, num_sparse = choice.num_dense, choice.num_sparse
    usual = MLPERF_BAG_SIZES if num_sparse == len(MLPERF_BAG_SIZES) else (1,) * num_sparse
    bag_sizes = settings.bag_sizes or usual
    width = 1 + num_dense + sum(bag_sizes)
    row_bytes, size = width * _WORD.itemsize, content.file.info().size
    rows, spare = divmod(size, row_bytes)
    first = np.frombuffer(head, _WORD, len(head) // row_bytes * width).reshape(-1, width)
    misfit = _misfit(first, num_dense)
    if misfit or spare:
        cause = misfit or f"its {size:,} bytes are no whole number of them"
        remedy = "Set" if misfit else "If it is cut short, copy or download it again. Otherwise set"
        raise LayoutError(
            f"it does not hold HugeCTR's rows of {row_bytes} bytes (an int32 label, {num_dense} "
            f"float32 values and {sum(bag_sizes)} int32 ids): {cause}.\n{remedy} "
            "features.num_dense, features.num_sparse and features.multi_hot_sizes to what it was "
            "written with"
        )
    encoded = holds_ids(settings.encoded, "encoded")
    stored = _STORED if num_dense else _STORED_WITHOUT_DENSE
    layout = TableLayout(stored, num_dense, bag_sizes, encoded, settings.limits, settings.rule)
    columns = numbered_columns(num_dense, num_sparse)
    detected = Detected("hugectr", f"{row_bytes} bytes a row", columns, encoded, "encoded")
    return HugeCtrReader(content.file, rows, layout, detected)


def _split(words: np.ndarray, num_dense: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[N, width] -> label [N], dense [N, D], ids [N, ids a row]."""
    return words[:, 0], words[:, 1 : 1 + num_dense].view("<f4"), words[:, 1 + num_dense :]


def _misfit(words: np.ndarray, num_dense: int) -> str | None:
    """Why these are rows of another layout. A few odd ones are only bad rows."""
    label, dense, ids = _split(words, num_dense)
    if np.count_nonzero(~np.isin(label, _LABELS)) > len(words) / 20:
        return "their labels would not be 0 or 1"
    # An integer's bits are those of a tiny float, and an ordinary float's of an id near 2**30.
    with np.errstate(invalid="ignore"):
        as_dense, as_ids = np.abs(dense), np.abs(ids.view("<f4"))
        if _fill_a_column(as_dense < _TINY, as_dense > 0, share=0.2):
            return "a dense feature would hold integers"
        are_ordinary = (as_ids > 1e-12) & (as_ids < 1e15)
        are_hashes = ((as_ids > _TINY) & ~are_ordinary).any()  # which may have any bits
        if not are_hashes and _fill_a_column(are_ordinary, as_ids > 0, share=0.9):
            return "a sparse feature would hold floats"
    return None


def _fill_a_column(are_odd: np.ndarray, are_set: np.ndarray, share: float) -> bool:
    """Both are bool [N, K]. Zeros are not set, being the same in either type."""
    return bool(((are_odd & are_set).sum(axis=0) > share * are_set.sum(axis=0)).any())
