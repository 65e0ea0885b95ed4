"""The reader of Parquet files. Its unit is the row."""

import functools
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ranking.core.errors import DataError
from ranking.core.features import offsets_of
from ranking.core.system.storage import Location
from ranking.data.formats.arrow_cells import plain_batch
from ranking.data.formats.columnar.prepared_mark import attributes_in, mark_of
from ranking.data.formats.compression.content import Content, writing_sidecar
from ranking.data.formats.reader import Detected, EmptyFileError, IdColumnError, Piece, ReadSettings
from ranking.data.formats.records import NO_LIMIT, Decoded
from ranking.data.formats.row_check import ANY_COUNT
from ranking.data.formats.table import TableLayout
from ranking.data.formats.table_detection import detect_columns

WRONG_START = "it does not start as Parquet does, so it is another format or damaged"

# A row group can only be decoded from its start, and shuffled training reads 2,048 rows at a time.
MAX_ROWS_IN_PLACE = 16_384

_PIECE_ROWS = 8192
_ID_BATCH_ROWS = 16_384
_SAMPLE_ROWS = 128
_COPIED_BATCH_ROWS = 1024
_COPY_GROWTH = 2  # small batches compress less well than row groups
_BUFFER_BYTES = 1 << 17  # for each column


@dataclass(frozen=True)
class ParquetReader:
    """`sidecar` is where large row groups are copied in small batches; None if there are none.

    A seek point is [first row, offset in the copy, size unpacked, checksum] of a batch.
    """

    file: Location
    sidecar: Location | None
    rows: int
    schema: pa.Schema
    layout: TableLayout
    detected: Detected

    @property
    def stated_rows(self) -> int | None:
        return None if self.sidecar or ANY_COUNT in self.layout.bag_sizes else self.rows

    def is_ready(self) -> bool:
        return self.sidecar is None or self.sidecar.exists()

    def pieces(self, seek_points: list[list[int]], whole: bool) -> Generator[Piece, None, None]:
        if self.sidecar is None:
            edges = _footer(self.file)[1]
            _, firsts = np.unique(edges[:-1] // _PIECE_ROWS, return_index=True)
            starts = [row for row in edges[firsts].tolist() if row < self.rows]
            for start, stop in zip(starts, [*starts[1:], self.rows], strict=True):
                yield Piece(start, stop, self._read_groups(start, stop))
            return
        row, offset = 0, 0
        room = _COPY_GROWTH * self.file.info().size if whole else 0
        with (
            writing_sidecar(self.sidecar, room) as copy,
            closing(_batches(self.file, self.schema, _PIECE_ROWS)) as batches,
        ):
            for batch in batches:
                for first in range(0, len(batch), _COPIED_BATCH_ROWS):
                    message = batch.slice(first, _COPIED_BATCH_ROWS).serialize()
                    packed = pa.compress(message, "zstd")
                    seek_points.append([row + first, offset, len(message), zlib.crc32(packed)])
                    offset += copy.write(packed)
                yield Piece(row, row + len(batch), batch)
                row += len(batch)

    def fetch(self, start: int, stop: int, seek_points: np.ndarray) -> pa.RecordBatch:
        if self.sidecar is None:
            return self._read_groups(start, stop)
        first, last = _covering(seek_points[:, 0], start, stop)
        points = seek_points[first:last].tolist()
        batches = []
        with self.sidecar.open() as copy:
            ends = [*seek_points[first + 1 : last + 1, 1].tolist(), copy.size()]
            copy.seek(min(points[0][1], copy.size()))
            for (_, offset, size, checksum), end in zip(points, ends, strict=False):
                packed = copy.read_buffer(max(0, end - offset))
                if zlib.crc32(packed) != checksum:
                    raise DataError(
                        f"{self.sidecar}, the unpacked copy of {self.file}, is damaged near byte "
                        f"{offset}.\nDelete it and run again."
                    )
                message = pa.decompress(packed, size, "zstd")
                batches.append(pa.ipc.read_record_batch(message, self.schema))
        return pa.concat_batches(batches).slice(start - points[0][0], stop - start)

    def decode(self, data: pa.RecordBatch, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        return self.layout.decode(data, skip, limit)

    def place(self, record: int, offset: int) -> str:
        return f"row {record + 1}"

    def id_batches(self) -> Iterator[pa.Array]:
        """The id column as it is stored, with the bad rows."""
        columns = self.detected.columns
        assert columns.id is not None
        name = columns.names[columns.id]
        try:
            with self.file.open() as stream:
                parquet = pq.ParquetFile(
                    stream, buffer_size=_BUFFER_BYTES, page_checksum_verification=True
                )
                for batch in parquet.iter_batches(_ID_BATCH_ROWS, columns=[name]):
                    ids = batch[name]
                    if pa.types.is_dictionary(ids.type):
                        ids = ids.dictionary_decode()
                    if pa.types.is_nested(ids.type):
                        raise IdColumnError(f"is of the type {ids.type}")
                    yield ids
        except (pa.ArrowException, OSError) as error:
            raise IdColumnError(f"cannot be read ({error})") from None

    def _read_groups(self, start: int, stop: int) -> pa.RecordBatch:
        edges = _footer(self.file)[1]
        if edges[-1] != self.rows:
            raise DataError(f"{self.file} has changed since it was scanned.\nRun again.")
        first, last = _covering(edges, start, stop)
        with _opened(self.file, edges[first], edges[last], pre_buffer=True) as parquet:
            table = parquet.read_row_groups(range(first, last), self.schema.names, False)
            _check_rows(len(table), edges[last] - edges[first])
            return plain_batch(table.slice(start - edges[first], stop - start), self.schema)


def recognizes(head: bytes) -> bool:
    """A line of text may start with PAR1 too."""
    return re.match(rb"PAR1[\x00-\x08\x0b\x0c\x0e-\x1f]", head) is not None


def open_file(content: Content, head: bytes, settings: ReadSettings) -> ParquetReader:
    file = content.file
    edges = _footer(file)[1]
    rows = int(edges[-1])
    if not rows:
        raise EmptyFileError(file)

    def first_rows(schema: pa.Schema) -> pa.RecordBatch:
        with closing(_batches(file, schema, _SAMPLE_ROWS)) as batches:
            return next(batches)

    with _opened(file, 0, rows) as parquet:
        stored, has_nulls = parquet.schema_arrow, functools.partial(_has_nulls, parquet.metadata)
        layout, schema, appearance = detect_columns(stored, first_rows, has_nulls, settings)
    sidecar = content.sidecar if np.diff(edges).max() > MAX_ROWS_IN_PLACE else None
    details = "large row groups, unpacked into the cache" if sidecar else "read in place"
    detected = Detected(
        "parquet",
        details,
        layout.columns,
        layout.encoded,
        appearance,
        is_prepared=mark_of(attributes_in(stored)) is not None,
    )
    return ParquetReader(file, sidecar, rows, schema, layout, detected)


def _has_nulls(metadata: pq.FileMetaData, name: str) -> bool:
    """Of a list column; true unless the footer rules them out."""
    paths = (metadata.schema.column(at).path for at in range(metadata.num_columns))
    leaves = [at for at, path in enumerate(paths) if path.startswith(f"{name}.")]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    counts = (group.column(at).statistics for group in groups for at in leaves)
    return not leaves or any(count is None or count.null_count != 0 for count in counts)


def _covering(firsts: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """Which of the parts that begin at the rows `firsts` hold the rows `start` to `stop`."""
    return int(np.searchsorted(firsts, start, "right")) - 1, int(np.searchsorted(firsts, stop))


def _batches(file: Location, schema: pa.Schema, size: int) -> Generator[pa.RecordBatch, None, None]:
    """Decodes page by page, so that memory follows neither the file nor its row groups."""
    edges = _footer(file)[1]
    for group in np.flatnonzero(np.diff(edges)).tolist():
        with _opened(file, edges[group], edges[group + 1], buffer_size=_BUFFER_BYTES) as parquet:
            rows = 0
            for batch in parquet.iter_batches(size, [group], schema.names, use_threads=False):
                rows += len(batch)
                yield plain_batch(pa.Table.from_batches([batch]), schema)
            _check_rows(rows, edges[group + 1] - edges[group])


def _check_rows(found: int, stated: int) -> None:
    if found != stated:
        raise pa.ArrowInvalid(f"{found} rows were decoded where the footer states {stated}")


@contextmanager
def _opened(
    file: Location, start: int, stop: int, pre_buffer: bool = False, buffer_size: int = 0
) -> Iterator[pq.ParquetFile]:
    """For reading the rows `start` to `stop`."""
    with file.open() as stream, _blaming(file, f"rows {start + 1} to {stop}"):
        yield pq.ParquetFile(
            stream,
            metadata=_footer(file)[0],
            pre_buffer=pre_buffer,
            buffer_size=buffer_size,
            page_checksum_verification=True,
        )


@contextmanager
def _blaming(file: Location, place: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise DataError(
            f"{file}, {place}: the Parquet data is cut short or damaged ({cause}).\n"
            "Copy or download the file again."
        ) from None


def _footer(file: Location) -> tuple[pq.FileMetaData, np.ndarray]:
    """The metadata, and the first row of each row group followed by the number of rows."""
    info = file.info()
    return _cached_footer(file, info.size, info.mtime_ns)


# Parsing a footer can cost more than the rows of one read. Each lane reads from one file.
@functools.lru_cache(maxsize=64)
def _cached_footer(file: Location, size: int, mtime_ns: int) -> tuple[pq.FileMetaData, np.ndarray]:
    with file.open() as stream, _blaming(file, f"the footer before byte {size}"):
        metadata = pq.read_metadata(stream)
        groups = tuple(metadata.row_group(at).num_rows for at in range(metadata.num_row_groups))
        _check_rows(sum(map(abs, groups)), metadata.num_rows)
    return metadata, offsets_of(groups)
