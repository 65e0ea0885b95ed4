"""The compiled decoder of delimited text."""

from typing import Any

import numba
import numpy as np

from ranking.core.kernels.jit import kernel
from ranking.data.formats.cells import (
    HEX_VALUE,
    INVALID,
    find_cell,
    is_spreadsheet_number,
    parse_number,
    parse_sparse,
)
from ranking.data.formats.records import (
    BAD_COUNT,
    BAD_ID,
    BAD_NUMBER,
    GOOD,
    ID_BEYOND_TABLE,
    TOO_LONG,
    check_label,
    check_weight,
)
from ranking.data.formats.text.plain_lines import decode_plain, tile_room
from ranking.data.rows import MISSING

MAX_LINE_BYTES = 1 << 20

IGNORED, LABEL, WEIGHT, DENSE, TOKEN, ID = range(6)

_NEWLINE, _SPACE, _QUOTE = b'\n "'
_memchr: Any = numba.types.ExternalFunction(
    "memchr", numba.intp(numba.intp, numba.intc, numba.intp)
)


@kernel()
def _next_line(data: np.ndarray, position: int) -> int:
    address = np.intp(data.ctypes.data)
    found = _memchr(address + position, _NEWLINE, len(data) - position)
    return found - address + 1 if found else len(data)


@kernel()
def _is_blank(data: np.ndarray, start: int, stop: int, delimiter: int) -> bool:
    for byte in data[start:stop]:
        if (byte != delimiter and byte != _QUOTE and byte > _SPACE) or byte == 0:
            return False
    return True


@kernel()
def decode_lines(
    data: np.ndarray,
    delimiter: int,
    point: int,
    roles: np.ndarray,
    slots: np.ndarray,
    columns: tuple[int, int, np.ndarray, np.ndarray],
    reading: int,
    id_limits: np.ndarray,
    skip: int,
    label: np.ndarray,
    weight: np.ndarray,
    dense: np.ndarray,
    tokens: np.ndarray,
    offsets: np.ndarray,
    faults: np.ndarray,
) -> tuple[int, int, int, int, int]:
    """Decodes lines until `label` is full. `data` must end with a newline, which bounds each loop.

    Column c has the role `roles[c]` and goes to position `slots[c]` of `dense` or `tokens`;
    `columns` says the same by role. A row of `faults` is (line, offset, code, column). Returns the
    numbers of rows, lines, bad rows and rewritten tokens, and the line of the first such token.
    """
    position: Any = np.int64(0)  # with a literal, Numba would compile the callees for it too
    for _ in range(skip):
        position = _next_line(data, position)
    row, line, bad_rows, rewritten, first_rewritten = 0, skip, 0, 0, 0
    last_column = len(roles) - 1
    room = tile_room(len(roles))
    starts, all_dense, all_tokens = room[0], dense.reshape(-1), tokens.reshape(-1)
    tile = len(starts)
    while position < len(data) and row < len(label):
        stop_row = min(row + tile, len(label))
        plain = decode_plain(
            data,
            position,
            delimiter,
            point,
            columns,
            reading,
            id_limits,
            room,
            label[row:stop_row],
            weight[row:stop_row],
            all_dense[row * dense.shape[1] :],
            all_tokens[row * tokens.shape[1] :],
        )
        for index in range(plain):
            offsets[row + index], position = starts[index, 0], starts[index, len(roles)]
        row, line = row + plain, line + plain
        # Work on a tile is lost from its first odd line on, so tiles are small where those abound.
        tile = min(2 * plain + 1, len(starts))
        if row == stop_row:
            continue

        line_start, code, column, rewritten_here = position, GOOD, 0, 0
        label[row], weight[row] = 0, 1
        for column in range(len(roles)):
            role, slot = roles[column], slots[column]
            end_mark = _NEWLINE if column == last_column else delimiter

            # Nearly every cell is a few bare digits; all others are parsed again below.
            base = 16 if role == TOKEN else 10
            value, end = 0, position
            digit = HEX_VALUE[data[np.uintp(end)]]
            while digit < base:
                value = value * base + digit
                end += 1
                digit = HEX_VALUE[data[np.uintp(end)]]
            is_empty = end == position
            number = np.nan if is_empty else np.float64(value)
            if is_empty:
                value = MISSING

            if data[np.uintp(end)] != end_mark or end - position > 15:
                start, stop, end = find_cell(data, position, delimiter)
                if data[end] != end_mark:
                    code = BAD_COUNT
                    break
                if role == TOKEN or role == ID:
                    value = parse_sparse(data, start, stop, reading)
                    rewritten_here += is_spreadsheet_number(data, start, stop)
                elif role != IGNORED:
                    is_number, number = parse_number(data, start, stop, point)
                    if role == DENSE and not is_number:
                        code = BAD_NUMBER
                        break

            if role == TOKEN:
                tokens[row, np.uintp(slot)] = value
            elif role == DENSE:
                dense[row, np.uintp(slot)] = number
            elif role != IGNORED:
                if role == ID:
                    tokens[row, np.uintp(slot)] = value
                    if value == INVALID or value >= id_limits[np.uintp(slot)]:
                        code = BAD_ID if value == INVALID else ID_BEYOND_TABLE
                elif role == LABEL:
                    label[row], code = number, check_label(number)
                else:
                    weight[row], code = number, check_weight(number)
                if code != GOOD:
                    break
            position = end + 1

        if code != GOOD:
            position = _next_line(data, line_start)
        if position - line_start > MAX_LINE_BYTES:
            code = TOO_LONG
        if code == GOOD:
            offsets[row] = line_start
            row += 1
            if rewritten_here and not rewritten:
                first_rewritten = line
            rewritten += rewritten_here
        elif not _is_blank(data, line_start, position, delimiter):
            if bad_rows < len(faults):
                fault = faults[bad_rows]  # assigning a whole row takes Numba seconds to compile
                fault[0], fault[1], fault[2], fault[3] = line, line_start, code, column
            bad_rows += 1
        line += 1
    return row, line, bad_rows, rewritten, first_rewritten
