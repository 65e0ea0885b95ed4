"""Delimited text, one row a line."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranking.data.formats.arrow_cells import split_bags, to_labels, to_numbers, to_tokens
from ranking.data.formats.cells import NO_MARK, TokenRule, reading_of
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.records import NO_LIMIT, Decoded, Fault, FramingError
from ranking.data.formats.row_check import NOT_A_NUMBER, RowCheck, Unchecked
from ranking.data.formats.text import kernel
from ranking.data.formats.text.fast_path import NO_COLUMN
from ranking.data.formats.text.number_marks import EITHER
from ranking.data.formats.text.splitting import (
    MAX_LINE_BYTES,
    NEWLINE,
    cell_texts,
    next_newline,
    whole_rows,
)
from ranking.data.rows import RawRows

_LINE_TOO_LONG = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
_BACKSLASH_QUOTES = (
    "It has a quote after a backslash, which is not read as an escape. Write the file with doubled "
    "quotes, as Spark does with the option escape='\"', or as Parquet."
)
_SHOWN_CHARACTERS = 40


@dataclass(frozen=True)
class TextLayout:
    columns: Columns
    delimiter: str
    decimal_point: str
    header_bytes: int
    header_lines: int
    encoded: bool
    id_limits: tuple[int, ...]
    rule: TokenRule = "plain"
    bag_features: tuple[int, ...] = ()
    group_mark: str = ""  # the point or comma between thousands
    refuses_either_mark: bool = False  # in a number such as 1.234
    bag_sizes: tuple[int, ...] | None = None  # where cells are cut at a bag separator
    constants: tuple[str, ...] = ()  # of the last columns, which are in no line

    @property
    def width(self) -> int:
        return len(self.columns.names) - len(self.constants)

    def place(self, record: int, offset: int) -> str:
        return f"line {self.header_lines + record + 1}"

    def whole_records(self, data: bytes) -> int:
        size = data.rfind(b"\n") + 1
        if not size and len(data) > MAX_LINE_BYTES:
            raise FramingError(_LINE_TOO_LONG)
        if b'"' not in data:
            return size
        return int(whole_rows(np.frombuffer(data, np.uint8, size), ord(self.delimiter), self.width))

    def decode(self, data: np.ndarray, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        ended = _with_last_newline(data)
        may_be_cut = len(ended) > len(data)
        position, line, wanted = kernel.skip_lines(ended, skip), skip, limit
        parts = []
        while True:
            lines, position = self._lines(ended, position, line, wanted, may_be_cut)
            part = self._check.keep_good(lines, limit)
            parts.append(part)
            line, limit = part.records, limit - len(part.rows)
            if not limit or position == len(ended):
                break
            # Later lines make up for the bad ones, in growing steps through a run of those.
            wanted = max(limit, 2 * (len(lines.rows) - len(part.rows)))
        decoded = Decoded.join(parts)
        if decoded.faults:
            decoded = replace(decoded, faults=[_explained(f, ended) for f in decoded.faults])
        if self.bag_sizes or not self.bag_features:
            return decoded
        return replace(decoded, rows=decoded.rows.with_empty_bags(self.bag_features))

    def cells(
        self, data: np.ndarray, offsets: np.ndarray, columns: Sequence[int]
    ) -> list[pa.Array]:
        by_row = self._cells(_with_last_newline(data), offsets, columns)
        return [by_row[first :: len(columns)] for first in range(len(columns))]

    def _lines(
        self, data: np.ndarray, position: int, first_line: int, wanted: int, may_be_cut: bool
    ) -> tuple[Unchecked, int]:
        """Up to `wanted` lines from `position` on, and the position after them."""
        width, num_sparse = self.width, len(self.columns.sparse)
        room = min(wanted, (len(data) - position) // width + 1)
        label, weight = np.empty(room, np.float64), np.empty(room, np.float64)
        dense = np.empty((room, len(self.columns.dense)), np.float32)
        tokens = np.empty((room, num_sparse), np.int64)
        lengths = np.empty((room, num_sparse), np.int32)
        offsets = np.empty(room + 1, np.int64)
        undecoded, blank = np.empty(room, np.bool_), np.empty(room, np.bool_)
        widths, rewritten = np.empty(room, np.int32), np.empty(room, np.int32)
        outputs = (
            label,
            weight,
            dense,
            tokens,
            lengths,
            offsets,
            widths,
            undecoded,
            blank,
            rewritten,
        )
        count = kernel.decode_lines(data, position, *self._plan, *outputs)

        position, undecoded = int(offsets[count]), undecoded[:count]
        if may_be_cut and count and position == len(data) and not undecoded[-1]:
            undecoded[-1] = self._is_cut_short(data, offsets[count - 1])

        def why_undecoded(row: int) -> str:
            if offsets[row + 1] - offsets[row] > MAX_LINE_BYTES:
                return _LINE_TOO_LONG
            if widths[row] != width:
                return f"the row has {widths[row]} columns; expected {width}"
            return "the row's last token is cut short"

        def quote(row: int, column: int, index: int) -> str:
            return repr(self._cell(data, offsets[row], column)[:_SHOWN_CHARACTERS])

        rows = RawRows(label, weight, dense, tokens.ravel(), lengths)
        rows = rows.first(count, count * num_sparse)
        if self.refuses_either_mark and _has_fraction(rows.dense):
            cells = self._cells(data, offsets[:count], self.columns.dense)
            are_either = pc.match_substring_regex(cells, f"^{EITHER.pattern}$")
            rows.dense[np.reshape(are_either, rows.dense.shape)] = NOT_A_NUMBER
        if self.constants:
            self._fill_constants(rows)
        lines = Unchecked(
            self._with_bags(rows, data, offsets[:count]) if self.bag_sizes else rows,
            first_line,
            offsets[:count],
            quote,
            undecoded,
            why_undecoded,
            blank[:count],
            rewritten[:count],
        )
        return lines, position

    def _fill_constants(self, rows: RawRows) -> None:
        columns, tokens = self.columns, rows.tokens.reshape(rows.lengths.shape)
        for at, constant in enumerate(self.constants, self.width):
            cell = pa.array([constant], pa.large_binary())
            number, is_no_number = to_numbers(cell)
            if at in columns.sparse:
                tokens[:, columns.sparse.index(at)] = to_tokens(cell, self.encoded, self.rule)
            elif at in columns.dense:
                value = NOT_A_NUMBER if len(is_no_number) else number
                rows.dense[:, columns.dense.index(at)] = value
            elif at == columns.label:
                rows.label[:] = to_labels(cell)
            elif at == columns.weight:
                rows.weight[:] = number

    def _with_bags(self, rows: RawRows, data: np.ndarray, offsets: np.ndarray) -> RawRows:
        """The kernel makes one token of a cell, so Arrow cuts the sparse ones anew."""
        separator = self.columns.spelling.bag_separator
        assert separator is not None
        pieces, counts = split_bags(self._cells(data, offsets, self.columns.sparse), separator)
        lengths = counts.astype(np.int32).reshape(rows.lengths.shape)
        return replace(rows, tokens=to_tokens(pieces, self.encoded, self.rule), lengths=lengths)

    def _is_cut_short(self, data: np.ndarray, offset: int) -> bool:
        """Whether the line's last token alone is shorter than Criteo's eight digits."""
        last = self.width - 1
        if self.encoded or last not in self.columns.sparse:
            return False
        others = (self._cell(data, offset, at) for at in self.columns.sparse if at != last)
        is_short = re.fullmatch("[0-9a-f]{1,7}", self._cell(data, offset, last)) is not None
        return is_short and {len(cell) for cell in others if cell} == {8}

    def _cell(self, data: np.ndarray, offset: int, column: int) -> str:
        return str(self._cells(data, np.array([offset]), [column])[0].as_py(), errors="replace")

    def _cells(self, data: np.ndarray, offsets: np.ndarray, columns: Sequence[int]) -> pa.Array:
        """Row after row."""
        wanted = np.array(columns, np.int64)
        text, edges = cell_texts(data, offsets, wanted, ord(self.delimiter), self.width)
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(text)]
        cells = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, buffers)
        if wanted.max() < self.width:
            return cells
        own = np.arange(len(cells)).reshape(len(offsets), len(wanted))
        places = np.where(wanted < self.width, own, len(cells) + wanted - self.width)
        return pa.concat_arrays([cells, pa.array(self.constants, cells.type)]).take(places.ravel())

    @functools.cached_property
    def _check(self) -> RowCheck:
        return RowCheck(self.columns, self.encoded, self.id_limits, self.bag_sizes)

    @functools.cached_property
    def _plan(self) -> tuple[object, ...]:
        """The kernel's arguments from `delimiter` to `columns`."""
        columns = self.columns
        roles, slots = np.zeros((2, len(columns.names)), np.int64)
        for role, positions in (
            (kernel.LABEL, [columns.label]),
            (kernel.WEIGHT, [columns.weight]),
            (kernel.DENSE, columns.dense),
            (kernel.SPARSE, columns.sparse),
        ):
            for slot, position in enumerate(positions):
                if position is not None:
                    roles[position], slots[position] = role, slot
        width = self.width
        label, weight = (
            NO_COLUMN if at is None or at >= width else at for at in (columns.label, columns.weight)
        )
        # Any cell can stand in for a constant, which is filled in later.
        dense, sparse = (
            np.array(kind, np.int64) % width for kind in (columns.dense, columns.sparse)
        )
        return (
            ord(self.delimiter),
            ord(self.decimal_point),
            ord(self.group_mark) if self.group_mark else NO_MARK,
            reading_of(self.encoded, self.rule),
            roles[:width],
            slots[:width],
            (label, weight, dense, sparse),
        )


def _explained(fault: Fault, data: np.ndarray) -> Fault:
    line = data[fault.offset : next_newline(data, fault.offset)]
    return replace(fault, remedy=_BACKSLASH_QUOTES) if b'\\"' in line.tobytes() else fault


def _has_fraction(values: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):  # an undecoded row holds any bits
        return bool((values > np.floor(values)).any())


def _with_last_newline(data: np.ndarray) -> np.ndarray:
    if not len(data) or data[-1] != NEWLINE:
        data = np.append(data, np.uint8(NEWLINE))
    data.flags.writeable = False  # one array type, so one compilation
    return data
