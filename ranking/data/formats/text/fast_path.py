"""The fast path through text: runs of lines that have no quote and the right number of cells.

A tile of lines is cut into cells 64 bytes at a time, then all its short numbers are parsed in
vector loops, then the few other cells one by one. The vector loops use `&`, `|` and arithmetic on
booleans, since a branch would keep them from vectorizing.
"""

import numpy as np

from ranking.core.kernels.intrinsics import (
    SPAN_BYTES,
    WORD_BYTES,
    bytes_equal,
    count_ones,
    load_word,
    lowest_one,
)
from ranking.core.kernels.jit import kernel
from ranking.data.formats.cells import (
    IDS,
    is_spreadsheet_number,
    parse_label,
    parse_number,
    parse_sparse,
)
from ranking.data.formats.digits import NOT_DIGITS, decimal_value, fixed_point_value, hex_value
from ranking.data.formats.row_check import NOT_A_NUMBER
from ranking.data.formats.text.splitting import find_cell
from ranking.data.rows import MISSING

NO_COLUMN = -1

_TILE_CELLS = 2048  # whose working arrays stay in the first-level cache
_MAX_LINE_BYTES = 1 << 16
_SLACK = SPAN_BYTES + 2 * WORD_BYTES  # loaded past a position, at most
_NEWLINE, _QUOTE, _MINUS, _ZERO, _NINE = b'\n"-09'
_MINUS_ONE = np.uint64(int.from_bytes(b"-1", "little"))
_ONE, _BYTE, _TWO_BYTES = np.uint64(1), np.uint64(0xFF), np.uint64(0xFFFF)
_UNPARSED = np.float32(np.inf)


@kernel()
def tile_room(columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the starts of a tile's cells, and for their first two words and their sizes."""
    lines = max(1, _TILE_CELLS // columns)
    starts = np.empty((lines, columns + 1 + SPAN_BYTES), np.int64)
    return starts, np.empty((2, lines * columns), np.uint64), np.empty(lines * columns, np.int32)


@kernel(_nrt=False)
def _cut(data: np.ndarray, position: int, delimiter: int, starts: np.ndarray, lines: int) -> int:
    """Notes where each cell starts, and where the next line does. Returns the lines done."""
    columns = starts.shape[1] - 1 - SPAN_BYTES
    for line in range(lines):
        last = min(len(data) - _SLACK, position + _MAX_LINE_BYTES)
        starts[line, 0], cells, newlines = position, 0, np.uint64(0)
        while not newlines:
            if position > last or cells >= columns:
                return line
            newlines = bytes_equal(data, position, _NEWLINE)
            in_line = newlines ^ (newlines - _ONE)
            if bytes_equal(data, position, _QUOTE) & in_line:
                return line
            ends = (bytes_equal(data, position, delimiter) | newlines) & in_line
            slot = cells + 1
            cells += count_ones(ends)
            while ends:  # eight at a time, needed or not: that costs less than the branches
                for step in range(8):
                    starts[line, np.uintp(slot + step)] = position + 1 + lowest_one(ends)
                    ends &= ends - _ONE
                slot += 8
            position += SPAN_BYTES
        if cells != columns:
            return line
        position = starts[line, columns]
    return lines


@kernel(_nrt=False)
def _gather(
    data: np.ndarray, starts: np.ndarray, columns: np.ndarray, words: np.ndarray, sizes: np.ndarray
) -> int:
    """The first word and the size of these columns' cells, line after line. Returns how many."""
    cell = np.uintp(0)
    for line in range(len(starts)):
        for slot in range(len(columns)):
            column = columns[slot]
            start = starts[line, np.uintp(column)]
            words[cell] = load_word(data, start)
            sizes[cell] = starts[line, np.uintp(column + 1)] - start - 1
            cell += np.uintp(1)
    return len(starts) * len(columns)


@kernel(_nrt=False)
def _short_tokens(words: np.ndarray, sizes: np.ndarray, encoded: bool, out: np.ndarray) -> int:
    """Returns how many are left as NOT_DIGITS."""
    left = 0
    if encoded:
        for cell in range(len(out)):
            word, size = words[cell], sizes[cell]
            is_missing = (size == 0) | (size == 2) & (word & _TWO_BYTES == _MINUS_ONE)
            value = decimal_value(word, size)
            out[cell] = value = MISSING if is_missing else value
            left += value == NOT_DIGITS
    else:
        for cell in range(len(out)):
            value = hex_value(words[cell], sizes[cell])
            out[cell] = value if sizes[cell] else MISSING
            left += value == NOT_DIGITS
    return left


@kernel(_nrt=False)
def _short_integers(words: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> int:
    """Returns how many are left as _UNPARSED."""
    left = 0
    for cell in range(len(out)):
        word, size = words[cell], sizes[cell]
        is_negative = (word & _BYTE == _MINUS) & (size > 1) & (size <= WORD_BYTES)
        value = decimal_value(word >> np.uint64(8 * is_negative), size - is_negative)
        number = np.float32(np.int32(value))
        number = -number if is_negative else number
        number = number if size else np.float32(np.nan)
        out[cell] = _UNPARSED if value == NOT_DIGITS else number
        left += value == NOT_DIGITS
    return left


@kernel(_nrt=False)
def _short_decimals(
    words: np.ndarray, seconds: np.ndarray, sizes: np.ndarray, point: int, out: np.ndarray
) -> int:
    """As `_short_integers`, with the values that `parse_number` gives for a decimal point."""
    left = 0
    for cell in range(len(out)):
        word, size = words[cell], sizes[cell]
        is_negative = word & _BYTE == _MINUS
        word ^= np.uint64((_MINUS ^ _ZERO) * is_negative)
        value = fixed_point_value(word, seconds[cell], size, point)
        has_no_digit = is_negative & ((size == 1) | (word >> np.uint64(8) & _BYTE == point))
        is_left = (size != 0) & ((value < 0) | has_no_digit)
        number = np.float32(-value if is_negative else value)
        number = number if size else np.float32(np.nan)
        out[cell] = _UNPARSED if is_left else number
        left += is_left
    return left


@kernel(_nrt=False)
def _number(
    data: np.ndarray, start: int, delimiter: int, point: int, group: int
) -> tuple[bool, float]:
    start, stop, _ = find_cell(data, start, delimiter, start)
    return parse_number(data, start, stop, point, group)


@kernel(_nrt=False)
def _other_numbers(
    data: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    delimiter: int,
    point: int,
    group: int,
    out: np.ndarray,
) -> None:
    for line in range(len(starts)):
        for slot in range(len(columns)):
            cell, column = np.uintp(line * len(columns) + slot), columns[slot]
            if out[cell] == _UNPARSED:
                is_number, number = _number(data, starts[line, column], delimiter, point, group)
                out[cell] = np.float32(number) if is_number else NOT_A_NUMBER


@kernel(_nrt=False)
def _other_tokens(
    data: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    delimiter: int,
    reading: int,
    out: np.ndarray,
    rewritten: np.ndarray,
) -> None:
    for line in range(len(starts)):
        for slot in range(len(columns)):
            cell = np.uintp(line * len(columns) + slot)
            if out[cell] == NOT_DIGITS:
                start = starts[line, columns[slot]]
                start, stop, _ = find_cell(data, start, delimiter, start)
                out[cell] = parse_sparse(data, start, stop, reading)
                if is_spreadsheet_number(data, start, stop):
                    rewritten[line] += 1


@kernel(_nrt=False)
def decode_tile(
    data: np.ndarray,
    position: int,
    delimiter: int,
    point: int,
    group: int,
    reading: int,
    columns: tuple[int, int, np.ndarray, np.ndarray],
    room: tuple[np.ndarray, np.ndarray, np.ndarray],
    label: np.ndarray,
    weight: np.ndarray,
    dense: np.ndarray,
    tokens: np.ndarray,
    rewritten: np.ndarray,
) -> int:
    """Decodes up to `len(label)` lines into flat arrays, and says how many.

    `columns` are those of the label, weight, dense and sparse features. The lines' bounds are
    left in `room[0]`.
    """
    label_column, weight_column, dense_columns, sparse_columns = columns
    encoded = reading == IDS
    words, seconds, sizes = room[1][0], room[1][1], room[2]
    starts = room[0][: _cut(data, position, delimiter, room[0], len(label))]

    for line in range(len(starts)):
        label[line], weight[line], rewritten[line] = 0, 1, 0
        if label_column != NO_COLUMN:
            start, stop = starts[line, label_column], starts[line, label_column + 1] - 1
            if stop == start + 1 and _ZERO <= data[start] <= _NINE:
                label[line] = data[start] - _ZERO
            else:
                start, stop, _ = find_cell(data, start, delimiter, start)
                label[line] = parse_label(data, start, stop, point)
        if weight_column != NO_COLUMN:
            weight[line] = _number(data, starts[line, weight_column], delimiter, point, group)[1]

    cells = _gather(data, starts, dense_columns, words, sizes)
    if encoded or _short_integers(words, sizes, dense[:cells]):
        _gather(data[WORD_BYTES:], starts, dense_columns, seconds, sizes)
        if _short_decimals(words, seconds, sizes, point, dense[:cells]):
            _other_numbers(data, starts, dense_columns, delimiter, point, group, dense)
    cells = _gather(data, starts, sparse_columns, words, sizes)
    if _short_tokens(words, sizes, encoded, tokens[:cells]):
        _other_tokens(data, starts, sparse_columns, delimiter, reading, tokens, rewritten)
    return len(starts)
