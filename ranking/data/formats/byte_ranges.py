"""Reads ranges of a file: from an object store in large requests, several at once."""

import mmap
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ranking.core.system.storage import REQUESTS_AT_ONCE, Location

_REQUEST_BYTES = 4 << 20  # or up to twice that
_LEAST_MAPPED_BYTES = 8 << 20  # a copy of less stays in the processor's cache, and costs little
_MOST_MAPPINGS = 64  # each holds a file descriptor
_MAPPING = mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0)  # which reads it now, in one go


def read_ranges(file: Location, ranges: Sequence[range], may_map: bool = False) -> list[np.ndarray]:
    """The bytes of each, which are fewer where the file ends sooner.

    A mapping spares a copy, but ends the process if the file is cut short while it is in use.
    """
    is_large = sum(map(len, ranges)) >= _LEAST_MAPPED_BYTES
    if may_map and file.is_local and is_large and len(ranges) <= _MOST_MAPPINGS:
        with open(file.path, "rb") as local:
            size = os.fstat(local.fileno()).st_size
            return [_mapped(local.fileno(), wanted) for wanted in _within(ranges, size)]
    with file.open() as stream:

        def read(wanted: range) -> np.ndarray:
            stream.seek(wanted.start)
            return np.frombuffer(stream.read_buffer(len(wanted)), np.uint8)

        def request(wanted: range) -> np.ndarray:
            return np.frombuffer(stream.read_at(len(wanted), wanted.start), np.uint8)

        ranges = _within(ranges, stream.size())
        if file.is_local or file.stored_in is not file:  # an archive's member has one position
            return list(map(read, ranges))
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            answers = [pool.map(request, _requests(wanted)) for wanted in ranges]
            return [np.concatenate(list(parts)) for parts in answers]


def _within(ranges: Sequence[range], size: int) -> list[range]:
    return [range(min(wanted.start, size), min(wanted.stop, size)) for wanted in ranges]


def _mapped(descriptor: int, wanted: range) -> np.ndarray:
    if not wanted:  # which to `mmap` would be the whole file
        return np.frombuffer(b"", np.uint8)
    before = wanted.start % mmap.ALLOCATIONGRANULARITY
    size, start = before + len(wanted), wanted.start - before
    pages = mmap.mmap(descriptor, size, _MAPPING, mmap.PROT_READ, offset=start)
    return np.frombuffer(pages, np.uint8, offset=before)


def _requests(wanted: range) -> list[range]:
    count = max(1, len(wanted) // _REQUEST_BYTES)
    return [wanted[len(wanted) * n // count : len(wanted) * (n + 1) // count] for n in range(count)]
