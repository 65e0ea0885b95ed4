"""The reader of a file that is a stream of records, such as lines."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from ranking.core.errors import DataError
from ranking.data.formats.compression.content import Content
from ranking.data.formats.reader import Detected, Piece
from ranking.data.formats.records import NO_LIMIT, Decoded

_PIECE_BYTES = 2 << 20


class RecordLayout(Protocol):
    @property
    def header_bytes(self) -> int: ...

    def whole_records(self, data: bytes) -> int:
        """How many bytes are complete records. Raises FramingError if the first never can be."""

    def decode(self, data: Any, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        """Passes over `skip` records unread, then decodes up to `limit` good rows."""

    def cells(self, data: Any, offsets: np.ndarray, columns: Sequence[int]) -> list[pa.Array]:
        """As `CellsInRecords` has it."""

    def place(self, record: int, offset: int) -> str:
        """Words for a position after the header, such as "line 12"."""


@dataclass(frozen=True)
class RecordFile:
    content: Content
    layout: RecordLayout
    detected: Detected

    def is_ready(self) -> bool:
        return self.content.is_ready()

    def pieces(self, seek_points: list[list[int]], whole: bool) -> Generator[Piece, None, None]:
        with closing(self.content.blocks(seek_points, whole)) as blocks:
            yield from cut_at_records(blocks, self.layout.whole_records, self.layout.header_bytes)

    def fetch(self, start: int, stop: int, seek_points: np.ndarray) -> Any:
        return self.content.read(start, stop, seek_points)

    def decode(self, data: Any, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        return self.layout.decode(data, skip, limit)

    def cells(self, data: Any, offsets: np.ndarray, columns: Sequence[int]) -> list[pa.Array]:
        return self.layout.cells(data, offsets, columns)

    def place(self, record: int, offset: int) -> str:
        return self.layout.place(record, offset)


def cut_at_records(
    blocks: Iterable[bytes], whole_records: Callable[[bytes], int], header: int = 0
) -> Generator[Piece, None, None]:
    """What follows `header` bytes. The last piece may be a record without its end."""
    start = header
    pending: list[bytes] = []

    def cut() -> Generator[Piece, None, None]:
        nonlocal start
        data = b"".join(pending)
        while size := whole_records(data):
            yield Piece(start, start + size, np.frombuffer(data, np.uint8, size))
            start, data = start + size, data[size:]
        pending[:] = [data]

    added = 0
    try:
        for block in blocks:
            pending.append(block[header:])
            header, added = max(0, header - len(block)), added + len(block)
            if added >= _PIECE_BYTES:
                added = 0
                yield from cut()
    except DataError:
        yield from cut()  # these rows may be all that data.max_rows wants
        raise
    yield from cut()
    if rest := pending[0]:
        yield Piece(start, start + len(rest), np.frombuffer(rest, np.uint8))
