"""Delimited text, one row a line."""

import functools
import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ranking.data.formats.cells import TokenRule, reading_of
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.records import NO_LIMIT, Decoded, FramingError
from ranking.data.formats.row_check import RowCheck, Unchecked
from ranking.data.formats.text import kernel
from ranking.data.formats.text.fast_path import NO_COLUMN
from ranking.data.formats.text.kernel import MAX_LINE_BYTES
from ranking.data.formats.text.splitting import NEWLINE, column_text
from ranking.data.rows import RawRows

_LINE_TOO_LONG = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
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

    def place(self, record: int, offset: int) -> str:
        return f"line {self.header_lines + record + 1}"

    def whole_records(self, data: bytes) -> int:
        size = data.rfind(b"\n") + 1
        if not size and len(data) > MAX_LINE_BYTES:
            raise FramingError(_LINE_TOO_LONG)
        return size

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
        if not self.bag_features:
            return decoded
        return replace(decoded, rows=decoded.rows.with_empty_bags(self.bag_features))

    def ids(self, data: np.ndarray, offsets: np.ndarray) -> pa.Array:
        data = _with_last_newline(data)
        text, edges = column_text(data, offsets, self.columns.id, ord(self.delimiter))
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(text)]
        return pa.Array.from_buffers(pa.large_binary(), len(offsets), buffers)

    def _lines(
        self, data: np.ndarray, position: int, first_line: int, wanted: int, may_be_cut: bool
    ) -> tuple[Unchecked, int]:
        """Up to `wanted` lines from `position` on, and the position after them."""
        width, num_sparse = len(self.columns.names), len(self.columns.sparse)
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

        lines = Unchecked(
            RawRows(label, weight, dense, tokens.ravel(), lengths).first(count, count * num_sparse),
            first_line,
            offsets[:count],
            quote,
            undecoded,
            why_undecoded,
            blank[:count],
            rewritten[:count],
        )
        return lines, position

    def _is_cut_short(self, data: np.ndarray, offset: int) -> bool:
        """Whether the line's last token alone is shorter than Criteo's eight digits."""
        last = len(self.columns.names) - 1
        if self.encoded or last not in self.columns.sparse:
            return False
        others = (self._cell(data, offset, at) for at in self.columns.sparse if at != last)
        is_short = re.fullmatch("[0-9a-f]{1,7}", self._cell(data, offset, last)) is not None
        return is_short and {len(cell) for cell in others if cell} == {8}

    def _cell(self, data: np.ndarray, offset: int, column: int) -> str:
        text, _ = column_text(data, np.array([offset]), column, ord(self.delimiter))
        return str(text.tobytes(), errors="replace")

    @functools.cached_property
    def _check(self) -> RowCheck:
        return RowCheck(self.columns, self.encoded, self.id_limits)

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
        by_role = (
            NO_COLUMN if columns.label is None else columns.label,
            NO_COLUMN if columns.weight is None else columns.weight,
            np.array(columns.dense, np.int64),
            np.array(columns.sparse, np.int64),
        )
        reading = reading_of(self.encoded, self.rule)
        return ord(self.delimiter), ord(self.decimal_point), reading, roles, slots, by_role


def _with_last_newline(data: np.ndarray) -> np.ndarray:
    if not len(data) or data[-1] != NEWLINE:
        data = np.append(data, np.uint8(NEWLINE))
    data.flags.writeable = False  # one array type, so one compilation
    return data
