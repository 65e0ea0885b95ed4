"""The reader of Parquet files. Its unit is the row."""

import functools
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.arrow_cells import plain_batch
from ranking.data.formats.columnar.parquet_file import (
    PIECE_ROWS,
    Footer,
    check_list_values,
    check_rows,
    footer_of,
    has_nulls,
    opened,
)
from ranking.data.formats.columnar.prepared_mark import attributes_in, mark_of
from ranking.data.formats.columns.folder_columns import folder_columns, wanted_folder_columns
from ranking.data.formats.columns.survey import Survey
from ranking.data.formats.compression.content import Content, writing_sidecar
from ranking.data.formats.nested import flat_table
from ranking.data.formats.reader import Detected, EmptyFileError, IdColumnError, Piece, ReadSettings
from ranking.data.formats.records import NO_LIMIT, Decoded
from ranking.data.formats.row_check import ANY_COUNT
from ranking.data.formats.table import TableLayout
from ranking.data.formats.table_detection import detect_columns, survey_table

WRONG_START = "it does not start as Parquet does, so it is another format or damaged"

# A row group can only be decoded from its start, and shuffled training reads 2,048 rows at a time.
MAX_ROWS_IN_PLACE = 16_384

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
    constants: dict[str, str] = field(default_factory=dict)  # the columns of its folders

    @property
    def stated_rows(self) -> int | None:
        return None if self.sidecar or ANY_COUNT in self.layout.bag_sizes else self.rows

    def is_ready(self) -> bool:
        return self.sidecar is None or self.sidecar.exists()

    def pieces(self, seek_points: list[list[int]], whole: bool) -> Generator[Piece, None, None]:
        if self.sidecar is None:
            edges = footer_of(self.file).edges
            _, firsts = np.unique(edges[:-1] // PIECE_ROWS, return_index=True)
            starts = [row for row in edges[firsts].tolist() if row < self.rows]
            for start, stop in zip(starts, [*starts[1:], self.rows], strict=True):
                yield Piece(start, stop, self._read_groups(start, stop))
            return
        row, offset = 0, 0
        room = _COPY_GROWTH * self.file.info().size if whole else 0
        with (
            writing_sidecar(self.sidecar, room) as copy,
            closing(_batches(self.file, self.schema, self.constants, PIECE_ROWS)) as batches,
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
                    ids = flat_table(pa.Table.from_batches([batch]))[name].combine_chunks()
                    if pa.types.is_dictionary(ids.type):
                        ids = ids.dictionary_decode()
                    if pa.types.is_nested(ids.type):
                        raise IdColumnError(f"is of the type {ids.type}")
                    yield ids
        except (pa.ArrowException, OSError) as error:
            raise IdColumnError(f"cannot be read ({error})") from None

    def _read_groups(self, start: int, stop: int) -> pa.RecordBatch:
        edges = footer_of(self.file).edges
        if edges[-1] != self.rows:
            raise DataError(f"{self.file} has changed since it was scanned.\nRun again.")
        first, last = _covering(edges, start, stop)
        with opened(self.file, edges[first], edges[last], pre_buffer=True) as parquet:
            stored = [name for name in self.schema.names if name not in self.constants]
            table = parquet.read_row_groups(range(first, last), stored, False)
            check_rows(len(table), edges[last] - edges[first])
            wanted = table.slice(start - edges[first], stop - start)
            return plain_batch(_completed(wanted, self.constants), self.schema)


def recognizes(head: bytes) -> bool:
    """A line of text may start with PAR1 too."""
    return re.match(rb"PAR1[\x00-\x08\x0b\x0c\x0e-\x1f]", head) is not None


def survey(content: Content, head: bytes, settings: ReadSettings) -> Survey:
    footer = footer_of(content.file)
    stored = _stored_columns(footer)
    constants = folder_columns(content.file, flat_table(stored).column_names)
    first_rows = functools.partial(_first_rows, footer, constants)
    return survey_table(_completed(stored, constants).schema, first_rows)


def open_file(content: Content, head: bytes, settings: ReadSettings) -> ParquetReader:
    file, footer = content.file, footer_of(content.file)
    stored, edges = _stored_columns(footer), footer.edges
    constants = wanted_folder_columns(file, flat_table(stored).column_names, settings.columns)
    found = detect_columns(
        _completed(stored, constants).schema,
        functools.partial(_first_rows, footer, constants),
        functools.partial(has_nulls, footer),
        settings,
    )
    check_list_values(footer, found.schema.names, PIECE_ROWS)
    sidecar = content.sidecar if np.diff(edges).max() > MAX_ROWS_IN_PLACE else None
    detected = Detected(
        "parquet",
        "large row groups, unpacked into the cache" if sidecar else "read in place",
        found.layout.columns,
        found.layout.encoded,
        found.appearance,
        found.doubts,
        is_prepared=mark_of(attributes_in(stored.schema)) is not None,
    )
    rows = int(edges[-1])
    return ParquetReader(file, sidecar, rows, found.schema, found.layout, detected, constants)


def _stored_columns(footer: Footer) -> pa.Table:
    """As a table of no rows."""
    rows = int(footer.edges[-1])
    if not rows:
        raise EmptyFileError(footer.file)
    with opened(footer.file, 0, rows) as parquet:
        return pa.Table.from_batches([], parquet.schema_arrow)


def _covering(firsts: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """Which of the parts that begin at the rows `firsts` hold the rows `start` to `stop`."""
    return int(np.searchsorted(firsts, start, "right")) - 1, int(np.searchsorted(firsts, stop))


def _completed(table: pa.Table, constants: dict[str, str]) -> pa.Table:
    table = flat_table(table)
    for name, value in constants.items():
        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.binary()), len(table)))
    return table


def _first_rows(footer: Footer, constants: dict[str, str], schema: pa.Schema) -> pa.RecordBatch:
    check_list_values(footer, schema.names, _SAMPLE_ROWS)
    with closing(_batches(footer.file, schema, constants, _SAMPLE_ROWS)) as batches:
        return next(batches)


def _batches(
    file: Location, schema: pa.Schema, constants: dict[str, str], size: int
) -> Generator[pa.RecordBatch, None, None]:
    """Decodes page by page, so that memory follows neither the file nor its row groups."""
    edges, stored = footer_of(file).edges, [name for name in schema.names if name not in constants]
    for group in np.flatnonzero(np.diff(edges)).tolist():
        with opened(file, edges[group], edges[group + 1], buffer_size=_BUFFER_BYTES) as parquet:
            rows = 0
            for batch in parquet.iter_batches(size, [group], stored, use_threads=False):
                rows += len(batch)
                yield plain_batch(_completed(pa.Table.from_batches([batch]), constants), schema)
            check_rows(rows, edges[group + 1] - edges[group])
