"""Delimited text, one row a line."""

import functools
import re
from dataclasses import dataclass

import numpy as np

from ranking.data.formats.cells import TokenRule, find_cell, reading_of
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.records import (
    BAD_COUNT,
    MAX_LISTED_FAULTS,
    NO_LIMIT,
    TOO_LONG,
    Decoded,
    Fault,
    FramingError,
    describe_value_fault,
)
from ranking.data.formats.text import kernel as text_kernel
from ranking.data.formats.text.kernel import MAX_LINE_BYTES, decode_lines
from ranking.data.formats.text.plain_lines import NO_COLUMN
from ranking.data.rows import RawRows

_NEWLINE = ord("\n")
_LINE_TOO_LONG = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"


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

    def place(self, record: int, offset: int) -> str:
        return f"line {self.header_lines + record + 1}"

    def whole_records(self, data: bytes) -> int:
        size = data.rfind(b"\n") + 1
        if not size and len(data) > MAX_LINE_BYTES:
            raise FramingError(_LINE_TOO_LONG)
        return size

    def decode(self, data: np.ndarray, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        cut_at = None
        if not len(data) or data[-1] != _NEWLINE:
            data = np.append(data, np.uint8(_NEWLINE))
            cut_at = self._cut_last_line(data)
            data = data[:cut_at]
        data.flags.writeable = False  # one array type, so one compilation
        num_sparse = len(self.columns.sparse)
        room = min(limit, len(data) // len(self.columns.names) + 1)
        rows = RawRows.empty(room, len(self.columns.dense), num_sparse, room * num_sparse)
        offsets = np.empty(room, np.int64)
        faults = np.empty((MAX_LISTED_FAULTS, 4), np.int64)
        count, lines, bad_rows, rewritten, first_rewritten = decode_lines(
            data,
            ord(self.delimiter),
            ord(self.decimal_point),
            *self._plan,
            skip,
            rows.label,
            rows.weight,
            rows.dense,
            rows.tokens.reshape(room, num_sparse),
            offsets,
            faults,
        )
        rows = rows.first(count, count * num_sparse)
        rows.lengths.fill(1)
        rows = rows.with_empty_bags(self.bag_features)
        listed = [self._fault(data, *fault) for fault in faults[:bad_rows].tolist()]
        if cut_at is not None and count < limit:
            listed.append(Fault(lines, cut_at, "the row's last token is cut short"))
            lines, bad_rows = lines + 1, bad_rows + 1
        return Decoded(rows, offsets[:count], lines, bad_rows, listed, rewritten, first_rewritten)

    def _cut_last_line(self, data: np.ndarray) -> int | None:
        """Its offset, if its last token alone is shorter than Criteo's eight digits."""
        data.flags.writeable = False
        offset = data[:-1].tobytes().rfind(b"\n") + 1
        cells, last = split_line(data, offset, self.delimiter), len(self.columns.names) - 1
        if self.encoded or len(cells) != last + 1 or last not in self.columns.sparse:
            return None
        lengths = {len(cells[at]) for at in self.columns.sparse if at != last and cells[at]}
        return offset if lengths == {8} and re.fullmatch("[0-9a-f]{1,7}", cells[last]) else None

    @functools.cached_property
    def _plan(self) -> tuple[object, ...]:
        """The decoder's arguments from `roles` to `id_limits`."""
        columns = self.columns
        roles, slots = np.zeros((2, len(columns.names)), np.int64)
        for role, positions in (
            (text_kernel.LABEL, [columns.label]),
            (text_kernel.WEIGHT, [columns.weight]),
            (text_kernel.DENSE, columns.dense),
            (text_kernel.ID if self.encoded else text_kernel.TOKEN, columns.sparse),
        ):
            for slot, position in enumerate(positions):
                if position is not None:
                    roles[position], slots[position] = role, slot
        by_role = (
            *(NO_COLUMN if at is None else at for at in (columns.label, columns.weight)),
            *(np.array(positions, np.int64) for positions in (columns.dense, columns.sparse)),
        )
        reading = reading_of(self.encoded, self.rule)
        return roles, slots, by_role, reading, np.array(self.id_limits, np.int64)

    def _fault(self, data: np.ndarray, line: int, offset: int, code: int, column: int) -> Fault:
        if code == TOO_LONG:
            return Fault(line, offset, _LINE_TOO_LONG)
        cells = split_line(data, offset, self.delimiter)
        expected = len(self.columns.names)
        if code == BAD_COUNT or len(cells) != expected:
            return Fault(line, offset, f"the row has {len(cells)} columns; expected {expected}")
        sparse = self.columns.sparse
        table_size = self.id_limits[sparse.index(column)] if column in sparse else 0
        name, value = self.columns.names[column], repr(cells[column][:40])
        return Fault(line, offset, describe_value_fault(code, name, value, table_size))


def split_line(data: np.ndarray, offset: int, delimiter: str) -> list[str]:
    """The cells of the line at `offset`, as the decoder sees them. The line must have its end."""
    cells = []
    while True:
        start, stop, end = find_cell(data, offset, ord(delimiter))
        cells.append(data[start:stop].tobytes().decode(errors="replace"))
        if data[end] == _NEWLINE:
            return cells
        offset = end + 1
