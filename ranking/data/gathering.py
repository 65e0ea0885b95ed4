"""Plans the reads that cover some row numbers, and moves the decoded rows to their places."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ranking.core.batch import PADDING
from ranking.core.jit import kernel
from ranking.data.formats.words import copy_bytes

_READ_ROWS = 4096  # few enough to stay in the processor's cache from one pass to the next
_BRIDGED_GAP = 256  # decoding so few unwanted rows costs less than another read


class Read(NamedTuple):
    """Of the rows `start` to `stop`, row `picks[i]` belongs at `places[i]`."""

    start: int
    stop: int
    picks: np.ndarray
    places: np.ndarray


def plan_reads(numbers: np.ndarray) -> Iterator[Read]:
    """In rising order. PADDING is left out."""
    rising, places = _sorted(numbers)
    padding = np.searchsorted(rising, PADDING, "right")
    if padding == len(rising):
        return
    edges = _read_edges(rising, padding)
    for first, end in pairwise(edges.tolist()):
        start = int(rising[first])
        yield Read(start, int(rising[end - 1]) + 1, rising[first:end] - start, places[first:end])


def _sorted(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, and where each was."""
    bits = len(numbers).bit_length()
    if int(numbers.max(initial=0)).bit_length() + bits > 63:
        places = np.argsort(numbers)
        return numbers[places], places
    both = numbers.astype(np.int64, copy=False) << bits  # a sort is far quicker than an argsort
    both |= np.arange(len(numbers))
    both.sort()
    return both >> bits, both & (1 << bits) - 1


@kernel()
def _read_edges(rising: np.ndarray, first: int) -> np.ndarray:
    edges = [first]
    for index in range(first + 1, len(rising)):
        number = rising[index]
        if number - rising[index - 1] > _BRIDGED_GAP or number - rising[first] >= _READ_ROWS:
            edges.append(index)
            first = index
    edges.append(len(rising))
    return np.array(edges)


def copy_rows(source: np.ndarray, read: Read, target: np.ndarray) -> None:
    """`target[read.places] = source[read.picks]`, in one pass."""
    if source.shape != (read.stop - read.start, *target.shape[1:]):
        raise ValueError(f"rows of shape {source.shape} do not fit {target.shape}")
    source = np.ascontiguousarray(source, target.dtype).view(np.uint8).reshape(len(source), -1)
    source.flags.writeable = False  # one array type, so one compilation
    _copy_rows(source, read.picks, target.view(np.uint8).reshape(len(target), -1), read.places)


@kernel()
def _copy_rows(
    source: np.ndarray, picks: np.ndarray, target: np.ndarray, places: np.ndarray
) -> None:
    width = source.shape[1]
    source_bytes, target_bytes = source.reshape(-1), target.reshape(-1)
    for index in range(len(picks)):
        start, place = picks[index] * width, places[index] * width
        if width == 4:  # which is then known, and needs no call
            copy_bytes(source_bytes, start, target_bytes, place, 4)
        elif width:
            copy_bytes(source_bytes, start, target_bytes, place, width)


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
