"""The compiled decoder of delimited text. It makes a row of every line, and judges none."""

import numpy as np

from ranking.core.kernels.jit import kernel
from ranking.data.formats.cells import (
    is_spreadsheet_number,
    parse_label,
    parse_number,
    parse_sparse,
)
from ranking.data.formats.row_check import NOT_A_NUMBER
from ranking.data.formats.text.fast_path import decode_tile, tile_room
from ranking.data.formats.text.splitting import (
    MAX_LINE_BYTES,
    NEWLINE,
    find_cell,
    find_row_end,
    is_blank,
    next_newline,
)

IGNORED, LABEL, WEIGHT, DENSE, SPARSE = range(5)


@kernel()
def skip_lines(data: np.ndarray, count: int) -> int:
    """Where the line after the first `count` starts. `data` must end with a newline."""
    position = 0
    for _ in range(count):
        if position < len(data):
            position = next_newline(data, position) + 1
    return position


@kernel()
def decode_lines(
    data: np.ndarray,
    position: int,
    delimiter: int,
    point: int,
    group: int,
    reading: int,
    roles: np.ndarray,
    slots: np.ndarray,
    columns: tuple[int, int, np.ndarray, np.ndarray],
    label: np.ndarray,
    weight: np.ndarray,
    dense: np.ndarray,
    tokens: np.ndarray,
    lengths: np.ndarray,
    offsets: np.ndarray,
    widths: np.ndarray,
    undecoded: np.ndarray,
    blank: np.ndarray,
    rewritten: np.ndarray,
) -> int:
    """Decodes lines until `label` is full, and says how many. `data` must end with a newline.

    Column c has the role `roles[c]` and goes to position `slots[c]` of `dense` or `tokens`;
    `columns` says the same by role. `offsets` gets each line's start, and then the last one's end.
    A line is `undecoded` if it is too long or has the wrong number of cells, which `widths` counts.
    `rewritten` counts its tokens that a spreadsheet has changed. The further lines of a row whose
    quotes hold line breaks are `undecoded` and `blank`, so that lines can still be counted.
    """
    room = tile_room(len(roles))
    starts, all_dense, all_tokens = room[0], dense.reshape(-1), tokens.reshape(-1)
    row, tile = 0, len(starts)
    while position < len(data) and row < len(label):
        stop_row = min(row + tile, len(label))
        done = decode_tile(
            data,
            position,
            delimiter,
            point,
            group,
            reading,
            columns,
            room,
            label[row:stop_row],
            weight[row:stop_row],
            all_dense[row * dense.shape[1] :],
            all_tokens[row * tokens.shape[1] :],
            rewritten[row:stop_row],
        )
        for line in range(done):
            offsets[row], widths[row], undecoded[row] = position, len(roles), False
            blank[row] = is_blank(data, position, delimiter)
            row, position = row + 1, starts[line, len(roles)]
        if row == stop_row:
            continue

        # The fast path has left this line.
        row_end, breaks = find_row_end(data, position, delimiter, len(roles))
        offsets[row], blank[row] = position, breaks <= 0 and is_blank(data, position, delimiter)
        label[row], weight[row], rewritten[row] = 0, 1, 0
        column, is_last = 0, False
        while not is_last:
            start, stop, end = find_cell(data, position, delimiter, row_end)
            role = roles[column] if column < len(roles) else IGNORED
            if role == SPARSE:
                tokens[row, slots[column]] = parse_sparse(data, start, stop, reading)
                if is_spreadsheet_number(data, start, stop):
                    rewritten[row] += 1
            elif role == LABEL:
                label[row] = parse_label(data, start, stop, point)
            elif role != IGNORED:
                is_number, number = parse_number(data, start, stop, point, group)
                if role == DENSE:
                    dense[row, slots[column]] = np.float32(number) if is_number else NOT_A_NUMBER
                else:
                    weight[row] = number
            column, position, is_last = column + 1, end + 1, data[end] == NEWLINE
        widths[row] = column
        undecoded[row] = column != len(roles) or position - offsets[row] > MAX_LINE_BYTES
        row += 1
        for _ in range(min(breaks, len(label) - row)):
            offsets[row], undecoded[row], blank[row], rewritten[row] = row_end, True, True, 0
            row += 1
    offsets[row] = position
    all_lengths = lengths.reshape(-1)
    for bag in range(row * lengths.shape[1]):  # several times as fast as NumPy's fill
        all_lengths[bag] = 1
    return row
