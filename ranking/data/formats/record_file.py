"""The reader of text and TFRecord files."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from ranking.core.errors import DataError
from ranking.data.formats.columns.tokens_or_ids import appearance_of, holds_ids, spelled_numbers
from ranking.data.formats.compression.content import Content
from ranking.data.formats.compression.packing import HEAD_BYTES
from ranking.data.formats.reader import (
    Detected,
    EmptyFileError,
    Piece,
    ReadSettings,
)
from ranking.data.formats.records import NO_LIMIT, Decoded
from ranking.data.formats.text.detection import detect_text

_PIECE_BYTES = 2 << 20
_DELIMITER_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}


class RecordLayout(Protocol):
    @property
    def header_bytes(self) -> int: ...

    def whole_records(self, data: bytes) -> int:
        """How many bytes are complete records. Raises FramingError if the first never can be."""

    def decode(self, data: Any, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        """Passes over `skip` records unread, then decodes up to `limit` good rows."""

    def ids(self, data: Any, offsets: np.ndarray) -> pa.Array:
        """The id column of the rows at these of `Decoded.offsets`."""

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

    def ids(self, data: Any, offsets: np.ndarray) -> pa.Array:
        return self.layout.ids(data, offsets)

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


def open_text(content: Content, head: bytes, settings: ReadSettings) -> RecordFile:
    layout, sparse_cells, doubt = detect_text(head, len(head) < HEAD_BYTES, settings.columns)
    if len(head) < HEAD_BYTES and not head[layout.header_bytes :].strip():
        raise EmptyFileError(content.file)
    appearance = appearance_of(sparse_cells)
    encoded = holds_ids(settings.encoded, appearance)
    details = (
        _DELIMITER_NAMES[layout.delimiter],
        f"rows from line {layout.header_lines + 1}" if layout.header_lines else "no header",
        "decimal commas" if layout.decimal_point == "," else "",
        str(content.packing),
    )
    detected = Detected(
        "tsv",
        ", ".join(filter(None, details)),
        layout.columns,
        encoded,
        appearance,
        doubt,
        spelled_numbers=spelled_numbers(sparse_cells),
    )
    layout = replace(
        layout,
        encoded=encoded,
        id_limits=settings.limits,
        rule=settings.rule,
        bag_features=settings.bag_features,
    )
    return RecordFile(content, layout, detected)
