"""Where the cells of a line are. `data` must end with a newline, which bounds each loop."""

from typing import Any

import numba
import numpy as np

from ranking.core.kernels.jit import kernel
from ranking.data.formats.cells import trimmed

MAX_LINE_BYTES = 1 << 20
UNFINISHED = -1

NEWLINE, _RETURN, _SPACE, _QUOTE = b'\n\r "'

_memchr: Any = numba.types.ExternalFunction(
    "memchr", numba.intp(numba.intp, numba.intc, numba.intp)
)


@kernel(_nrt=False)
def next_newline(data: np.ndarray, start: int) -> int:
    address = np.intp(data.ctypes.data)
    return int(_memchr(address + start, NEWLINE, len(data) - start) - address)


@kernel(_nrt=False)
def find_cell(data: np.ndarray, start: int, delimiter: int, row_end: int) -> tuple[int, int, int]:
    """The bounds of a cell's text, without quotes and spaces, and the position of its end mark.

    A newline before `row_end` belongs to the cell.
    """
    while data[start] == _SPACE and delimiter != _SPACE:
        start += 1
    end, quoted = start, False
    while (data[end] != NEWLINE or end < row_end) and (quoted or data[end] != delimiter):
        if data[end] == _QUOTE and data[start] == _QUOTE:
            quoted = not quoted
        end += 1
    stop = end
    while stop > start and (data[stop - 1] == _SPACE or data[stop - 1] == _RETURN):
        stop -= 1
    if stop - start >= 2 and data[start] == _QUOTE and data[stop - 1] == _QUOTE:
        start, stop = trimmed(data, start + 1, stop - 1)
    return start, stop, end


@kernel(_nrt=False)
def _may_end_in_quotes(data: np.ndarray, start: int, stop: int, delimiter: int) -> bool:
    """The line's last quote would then open a cell, or be the second of a doubled one."""
    last = stop - 1
    while last >= start and data[last] != _QUOTE:
        last -= 1
    if last <= start:
        return last == start
    before = data[last - 1]
    return bool(before == delimiter or before == _SPACE or before == _QUOTE)


@kernel(_nrt=False)
def _are_rows(data: np.ndarray, start: int, end: int, delimiter: int, width: int) -> bool:
    """Whether the first line and most others are as wide as rows, as between two stray quotes."""
    lines, full_lines, cells = 0, 0, 1
    for position in range(start, end + 1):
        cells += data[position] == delimiter
        if data[position] == NEWLINE:
            if not lines and cells != width:
                return False
            lines, full_lines, cells = lines + 1, full_lines + (cells == width), 1
    return 2 * (full_lines - 1) > lines - 1


@kernel(_nrt=False)
def find_row_end(data: np.ndarray, start: int, delimiter: int, width: int) -> tuple[int, int]:
    """The newline that ends a row, and the number of those that quotes hold before it.

    Quotes hold line breaks only in a row that is sound in all else, so that a stray quote spoils
    its own line and no other. Where the data ends too soon to tell, the number is UNFINISHED.
    """
    line_end = next_newline(data, start)
    if not _may_end_in_quotes(data, start, line_end, delimiter):
        return line_end, 0
    cells, breaks, position, last = 0, 0, start, min(len(data), start + MAX_LINE_BYTES)
    while cells < width and position < last:
        while data[position] == _SPACE and delimiter != _SPACE:
            position += 1
        is_quoted = data[position] == _QUOTE
        while data[position] == _QUOTE:  # again after a doubled one
            position += 1
            while position < last and data[position] != _QUOTE:
                breaks += data[position] == NEWLINE
                position += 1
            if position >= last:
                return line_end, UNFINISHED if last < start + MAX_LINE_BYTES else 0
            position += 1
        while data[position] != NEWLINE and data[position] != delimiter:
            if is_quoted and data[position] != _SPACE and data[position] != _RETURN:
                return line_end, 0
            position += 1
        cells += 1
        if data[position] == NEWLINE:
            is_row = cells == width and not _are_rows(data, start, position, delimiter, width)
            return (position, breaks) if is_row else (line_end, 0)
        position += 1
    return line_end, 0


@kernel(_nrt=False)
def whole_rows(data: np.ndarray, delimiter: int, width: int) -> int:
    """Where the first row starts whose quotes may close in data that is still to come."""
    position = 0
    while position < len(data):
        end, breaks = find_row_end(data, position, delimiter, width)
        if breaks == UNFINISHED:
            break
        position = end + 1
    return position


@kernel(_nrt=False)
def is_blank(data: np.ndarray, start: int, delimiter: int) -> bool:
    """Whether the line has nothing but delimiters, quotes and white space."""
    while data[start] != NEWLINE:
        byte = data[start]
        if (byte != delimiter and byte != _QUOTE and byte > _SPACE) or byte == 0:
            return False
        start += 1
    return True


@kernel()
def cell_texts(
    data: np.ndarray, row_starts: np.ndarray, columns: np.ndarray, delimiter: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """These distinct columns' cells, row after row, end to end and unquoted, and their edges.

    A cell that a row lacks is empty.
    """
    text = np.empty(len(data), np.uint8)
    edges = np.zeros(len(row_starts) * len(columns) + 1, np.int64)
    bounds, size = np.empty((width, 3), np.int64), 0
    for row in range(len(row_starts)):
        begin, cells = row_starts[row], 0
        row_end, _ = find_row_end(data, begin, delimiter, width)
        while cells < width and begin <= row_end:
            start, stop, end = find_cell(data, begin, delimiter, row_end)
            while begin < start and data[begin] == _SPACE:
                begin += 1
            bounds[cells, 0], bounds[cells, 1], bounds[cells, 2] = start, stop, begin < start
            begin, cells = end + 1, cells + 1
        for slot in range(len(columns)):
            if columns[slot] < cells:
                start, stop, is_quoted = bounds[columns[slot]]
                while start < stop:
                    text[size] = data[start]
                    size += 1
                    start += 2 if is_quoted and data[start] == data[start + 1] == _QUOTE else 1
            edges[row * len(columns) + slot + 1] = size
    return text[:size], edges
