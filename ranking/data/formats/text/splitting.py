"""Where the cells of a line are. `data` must end with a newline, which bounds each loop."""

import numpy as np

from ranking.core.kernels.jit import kernel
from ranking.data.formats.cells import trimmed

NEWLINE, _RETURN, _SPACE, _QUOTE = b'\n\r "'


@kernel(_nrt=False)
def find_cell(data: np.ndarray, start: int, delimiter: int) -> tuple[int, int, int]:
    """The bounds of a cell's text, without quotes and spaces, and the position of its end mark."""
    while data[start] == _SPACE and delimiter != _SPACE:
        start += 1
    end, quoted = start, False
    while data[end] != NEWLINE and (quoted or data[end] != delimiter):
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
def is_blank(data: np.ndarray, start: int, delimiter: int) -> bool:
    """Whether the line has nothing but delimiters, quotes and white space."""
    while data[start] != NEWLINE:
        byte = data[start]
        if (byte != delimiter and byte != _QUOTE and byte > _SPACE) or byte == 0:
            return False
        start += 1
    return True


@kernel()
def column_text(
    data: np.ndarray, line_starts: np.ndarray, column: int, delimiter: int
) -> tuple[np.ndarray, np.ndarray]:
    """One cell of each line, end to end and unquoted, and their edges."""
    text, edges = np.empty(len(data), np.uint8), np.zeros(len(line_starts) + 1, np.int64)
    size = 0
    for line in range(len(line_starts)):
        begin = line_starts[line]
        start, stop, end = find_cell(data, begin, delimiter)
        for _ in range(column):
            if data[end] != NEWLINE:
                begin = end + 1
                start, stop, end = find_cell(data, begin, delimiter)
        while data[begin] == _SPACE:
            begin += 1
        is_quoted = begin < start
        while start < stop:
            text[size] = data[start]
            size += 1
            start += 2 if is_quoted and data[start] == data[start + 1] == _QUOTE else 1
        edges[line + 1] = size
    return text[:size], edges
