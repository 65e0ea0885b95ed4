"""Reads ranges of a row group, which can only be decoded from its start, one after another."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa


@dataclass
class _Cursor:
    key: object
    coming: Iterator[pa.RecordBatch]
    first: int = 0  # the row at which `held` starts
    held: list[pa.RecordBatch] = field(default_factory=list)


_of_thread = threading.local()


def read_on(
    key: object, decode: Callable[[], Iterator[pa.RecordBatch]], wanted: range, rows: int
) -> list[pa.RecordBatch]:
    """Of the `rows` that `decode` gives. It goes on from this thread's last read, if it can."""
    if not wanted:
        return []
    # Not put back after an error, which ends a generator.
    cursor: _Cursor | None = vars(_of_thread).pop("cursor", None)
    if cursor is None or cursor.key != key or cursor.first > wanted.start:
        cursor = _Cursor(key, decode())
    held, end = cursor.held, cursor.first + sum(map(len, cursor.held))
    while True:
        while held and cursor.first + len(held[0]) <= wanted.start:
            cursor.first += len(held.pop(0))
        if end >= wanted.stop:
            break
        held.append(next(cursor.coming))
        end += len(held[-1])
    parts, first = [], cursor.first
    for batch in held:
        start, stop = max(0, wanted.start - first), min(len(batch), wanted.stop - first)
        if start < stop:
            parts.append(batch.slice(start, stop - start))
        first += len(batch)
    if wanted.stop < rows:
        _of_thread.cursor = cursor
    return parts
