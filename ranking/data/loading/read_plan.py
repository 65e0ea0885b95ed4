"""Plans the reads that cover some row numbers, and moves the decoded rows to their places."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ranking.core.batch import PADDING
from ranking.core.kernels.hashing import below, draw
from ranking.core.kernels.intrinsics import copy_bytes
from ranking.core.kernels.jit import kernel
from ranking.data.rows import Grain

_PAGE_BITS = 8
_NO_PAGE = -1


class Read(NamedTuple):
    """Of the rows `start` to `stop`, row `picks[i]` belongs at `places[i]`."""

    start: int
    stop: int
    picks: np.ndarray
    places: np.ndarray


def plan_reads(numbers: np.ndarray, grain: Grain) -> Iterator[Read]:
    """In rising order. PADDING is left out. Only pages of rows are sorted, as they are few."""
    if (numbers == PADDING).all():
        return
    numbers = np.require(numbers, np.int64, ["C", "W"])  # one array type, so one compilation
    page_of, pages = _pages(numbers)
    rising = np.argsort(pages[:, 0])
    reads, picks, places = _reads(numbers, page_of, pages, rising, grain.read_rows, grain.gap_rows)
    for start, stop, first, end in reads.tolist():
        yield Read(start, stop, picks[first:end], places[first:end])


@kernel()
def _pages(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each number's page, and each page's lowest number, highest number and count."""
    size = 2
    while size < 2 * len(numbers):
        size *= 2
    table = np.full(size, _NO_PAGE, np.int32)
    page_of, pages = np.empty(len(numbers), np.int32), np.empty((len(numbers), 3), np.int64)
    found = 0
    for index in range(len(numbers)):
        number = numbers[index]
        page: Any = _NO_PAGE
        if number != PADDING:
            key = number >> _PAGE_BITS
            slot = below(draw(0, key), size)
            while table[slot] != _NO_PAGE and pages[table[slot], 0] >> _PAGE_BITS != key:
                slot = (slot + 1) & (size - 1)
            if table[slot] == _NO_PAGE:
                table[slot], pages[found, 0], pages[found, 1], pages[found, 2] = found, number, 0, 0
                found += 1
            page = table[slot]
            pages[page, 0] = min(pages[page, 0], number)
            pages[page, 1] = max(pages[page, 1], number)
            pages[page, 2] += 1
        page_of[index] = page
    return page_of, pages[:found]


@kernel()
def _reads(
    numbers: np.ndarray,
    page_of: np.ndarray,
    pages: np.ndarray,
    rising: np.ndarray,
    read_rows: int,
    gap_rows: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each read's start, stop and bounds in the other two results: the picks and the places."""
    reads = np.empty((len(pages), 4), np.int64)
    cursors, starts = np.empty(len(pages), np.int64), np.empty(len(pages), np.int64)
    read, filled = -1, 0
    for page in rising:
        lowest, stop = pages[page, 0], pages[page, 1] + 1
        if read < 0 or lowest - reads[read, 1] >= gap_rows or stop - reads[read, 0] > read_rows:
            read += 1
            reads[read, 0], reads[read, 2] = lowest, filled
        cursors[page], starts[page] = filled, reads[read, 0]
        filled += pages[page, 2]
        reads[read, 1], reads[read, 3] = stop, filled
    picks, places = np.empty(filled, np.int32), np.empty(filled, np.int32)
    for place in range(len(numbers)):
        page = page_of[place]
        if page != _NO_PAGE:
            picks[cursors[page]], places[cursors[page]] = numbers[place] - starts[page], place
            cursors[page] += 1
    return reads[: read + 1], picks, places


def copy_rows(source: np.ndarray, read: Read, target: np.ndarray) -> None:
    """`target[read.places] = source[read.picks]`, in one pass."""
    if source.shape != (read.stop - read.start, *target.shape[1:]):
        raise ValueError(f"rows of shape {source.shape} do not fit {target.shape}")
    if source.size:
        source_bytes = np.frombuffer(np.ascontiguousarray(source, target.dtype), np.uint8)
        source_bytes.setflags(write=False)  # one array type, so one compilation
        width = len(source_bytes) // len(source)
        _copy_rows(source_bytes, read.picks, np.frombuffer(target, np.uint8), read.places, width)


@kernel()
def _copy_rows(
    source: np.ndarray, picks: np.ndarray, target: np.ndarray, places: np.ndarray, width: int
) -> None:
    for index in range(len(picks)):
        start, place = picks[index] * width, places[index] * width
        if width == 4:  # which is then known, and needs no call
            copy_bytes(source, start, target, place, 4)
        else:
            copy_bytes(source, start, target, place, width)


@kernel()
def copy_runs(
    source: np.ndarray,
    source_offsets: np.ndarray,
    picks: np.ndarray,
    target: np.ndarray,
    target_offsets: np.ndarray,
    places: np.ndarray,
) -> None:
    """As `copy_rows`, for rows that vary in length."""
    for index in range(len(picks)):
        first, start = source_offsets[picks[index]], target_offsets[places[index]]
        for step in range(source_offsets[picks[index] + 1] - first):
            target[start + step] = source[first + step]
