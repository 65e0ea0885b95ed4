"""The reader of Parquet files. Its unit is the row."""

import functools
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.arrow_cells import is_list, is_text, plain_batch
from ranking.data.formats.columnar.cursor import read_on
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
from ranking.data.formats.reader import (
    Detected,
    EmptyFileError,
    InGroups,
    Piece,
    ReadSettings,
)
from ranking.data.formats.records import NO_LIMIT, Decoded
from ranking.data.formats.row_check import ANY_COUNT
from ranking.data.formats.table import TableLayout
from ranking.data.formats.table_detection import detect_columns, survey_table

WRONG_START = "it does not start as Parquet does, so it is another format or damaged"

_SMALL_GROUP_ROWS = 16_384  # up to here, a row group is decoded whole for each read
_COPIED_GROUP_ROWS = 8192
_COPY_OPTIONS = {"compression": "zstd", "use_dictionary": False, "write_page_checksum": True}
_COPY_GROWTH = 2  # small row groups compress less well
_CELL_BATCH_ROWS = 16_384
_SAMPLE_ROWS = 128
_AHEAD_ROWS = 65_536  # Arrow copies a column's dictionary for each batch
_MANY_COLUMNS = 256
_REMOTE_PIECE_ROWS = 65_536
_BUFFER_BYTES, _REMOTE_BUFFER_BYTES = 1 << 17, 4 << 20  # for each column
_MOST_FETCHED_BYTES = 512 << 20


@dataclass(frozen=True, eq=False)
class ParquetReader(InGroups):
    file: Location
    sidecar: Location  # the start of the name of any copy in the cache
    edges: np.ndarray
    schema: pa.Schema
    layout: TableLayout
    detected: Detected
    constants: dict[str, str] = field(default_factory=dict)  # the columns of its folders

    @property
    def stated_rows(self) -> int | None:
        """Stored runs know a file of large row groups by the digest of all its rows."""
        needs_scan = _has_large_groups(self.edges) or ANY_COUNT in self.layout.bag_sizes
        return None if needs_scan else int(self.edges[-1])

    def is_ready(self) -> bool:
        return True

    def pieces(self, seek_points: list[list[int]], whole: bool) -> Generator[Piece, None, None]:
        row = 0
        with closing(self._in_order(whole)) as batches:
            for batch in batches:
                yield Piece(row, row + len(batch), batch)
                row += len(batch)

    def fetch(self, start: int, stop: int, seek_points: np.ndarray) -> list[pa.RecordBatch]:
        if not _has_large_groups(self.edges):
            return [self._whole_groups(start, stop)]
        batches = []
        for group in range(*_covering(self.edges, start, stop)):
            first, end = self.edges[group : group + 2].tolist()
            wanted = range(max(start, first) - first, min(stop, end) - first)
            decoding = functools.partial(self._read_ahead, group)
            batches += read_on((self, group), decoding, wanted, end - first)
        return batches

    def decode(
        self, data: pa.RecordBatch | list[pa.RecordBatch], skip: int = 0, limit: int = NO_LIMIT
    ) -> Decoded:
        return self.layout.decode_all(data if isinstance(data, list) else [data], skip, limit)

    def with_copy(self, rows: int) -> "ParquetReader":
        if not _has_large_groups(self.edges):
            return self
        copy = self.sidecar.at(f"{self.sidecar.path}-{rows}.parquet")
        if not copy.exists():
            room = _COPY_GROWTH * self.file.info().size * rows // int(self.edges[-1])
            with (
                writing_sidecar(copy, room) as stream,
                pq.ParquetWriter(stream, self.schema, **_COPY_OPTIONS) as writer,
                closing(self._in_order(whole=True)) as batches,
            ):
                for batch in batches:
                    writer.write_batch(batch, _COPIED_GROUP_ROWS)
                    if (rows := rows - len(batch)) <= 0:
                        break
        with _blaming_copy(copy, self.file):
            edges = footer_of(copy).edges
        return _CopyReader(
            self.file, self.sidecar, edges, self.schema, self.layout, self.detected, copy=copy
        )

    def place(self, record: int, offset: int) -> str:
        return f"row {record + 1}"

    def cell_batches(self, columns: Sequence[int], first: int) -> Iterator[list[pa.Array]]:
        names, footer = self.detected.columns.names_of(columns), self._footer()
        stored = [name for name in names if name not in self.constants]
        groups = range(*_covering(self.edges, first, self.edges[-1]))
        row, stop = self.edges[[groups.start, -1]].tolist()
        with opened(footer, row, stop, buffer_size=_BUFFER_BYTES) as parquet:
            for batch in parquet.iter_batches(_CELL_BATCH_ROWS, groups, stored):
                table = _completed(pa.Table.from_batches([batch]), self.constants)
                if row + len(batch) > first:
                    yield [table[name].combine_chunks()[max(0, first - row) :] for name in names]
                row += len(batch)

    def _footer(self) -> Footer:
        footer = footer_of(self.file)
        if not np.array_equal(footer.edges, self.edges):
            raise DataError(f"{self.file} has changed since it was scanned.\nRun again.")
        return footer

    def _whole_groups(self, start: int, stop: int) -> pa.RecordBatch:
        edges, (first, last) = self.edges, _covering(self.edges, start, stop)
        with opened(self._footer(), edges[first], edges[last], pre_buffer=True) as parquet:
            stored = [name for name in self.schema.names if name not in self.constants]
            table = parquet.read_row_groups(range(first, last), stored, False)
            check_rows(len(table), edges[last] - edges[first])
            wanted = table.slice(start - edges[first], stop - start)
            return plain_batch(_completed(wanted, self.constants), self.schema)

    def _in_order(self, whole: bool) -> Generator[pa.RecordBatch, None, None]:
        edges, is_remote = self.edges, not self.file.stored_in.is_local
        if _has_large_groups(edges):
            footer = self._footer()
            for group in np.flatnonzero(np.diff(edges)).tolist():
                yield from _batches(footer, group, self.schema, self.constants, PIECE_ROWS, whole)
            return
        at_once = _REMOTE_PIECE_ROWS if is_remote and whole else PIECE_ROWS
        _, firsts = np.unique(edges[:-1] // at_once, return_index=True)
        for start, stop in pairwise(np.unique([*edges[firsts], edges[-1]]).tolist()):
            yield self._whole_groups(start, stop)

    def _read_ahead(self, group: int) -> Generator[pa.RecordBatch, None, None]:
        """Of a row group that the scan has decoded, so that its metadata is known to be sound."""
        footer = self._footer()
        is_wide = len(self.schema) > _MANY_COLUMNS or any(map(is_list, self.schema.types))
        size = PIECE_ROWS if is_wide else _AHEAD_ROWS
        repetitive = footer.repetitive_texts(group)
        return _batches(footer, group, self.schema, self.constants, size, True, repetitive)


@dataclass(frozen=True, eq=False, kw_only=True)
class _CopyReader(ParquetReader):
    copy: Location

    def _footer(self) -> Footer:
        return footer_of(self.copy)

    def fetch(self, start: int, stop: int, seek_points: np.ndarray) -> list[pa.RecordBatch]:
        with _blaming_copy(self.copy, self.file):
            return super().fetch(start, stop, seek_points)


@contextmanager
def _blaming_copy(copy: Location, file: Location) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise DataError(
            f"{copy}, the unpacked copy of {file}, is damaged.\nDelete it and run again."
        ) from None


def _has_large_groups(edges: np.ndarray) -> bool:
    return bool(np.diff(edges).max() > _SMALL_GROUP_ROWS)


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
    detected = Detected(
        "parquet",
        f"row groups of up to {np.diff(edges).max():,} rows",
        found.layout.columns,
        found.layout.encoded,
        found.appearance,
        found.doubts,
        is_prepared=mark_of(attributes_in(stored.schema)) is not None,
    )
    return ParquetReader(
        file, content.sidecar, edges, found.schema, found.layout, detected, constants
    )


def _stored_columns(footer: Footer) -> pa.Table:
    """As a table of no rows."""
    rows = int(footer.edges[-1])
    if not rows:
        raise EmptyFileError(footer.file)
    with opened(footer, 0, rows) as parquet:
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
    group = int(np.flatnonzero(np.diff(footer.edges))[0])
    is_small = not _has_large_groups(footer.edges)  # and so quicker to fetch whole
    with closing(_batches(footer, group, schema, constants, _SAMPLE_ROWS, is_small)) as batches:
        return next(batches)


def _batches(
    footer: Footer,
    group: int,
    schema: pa.Schema,
    constants: dict[str, str],
    size: int,
    whole: bool,
    as_dictionaries: Sequence[str] = (),
) -> Generator[pa.RecordBatch, None, None]:
    """Decodes page by page, so that memory follows neither the file nor its row groups.

    One that is remote, and wanted `whole`, is first fetched in a few large requests.
    """
    (start, stop), rows = footer.edges[group : group + 2].tolist(), 0
    stored = [name for name in schema.names if name not in constants]
    kept = [name for name in as_dictionaries if name in stored and is_text(schema.field(name).type)]
    for name in kept:
        at = schema.get_field_index(name)
        schema = schema.set(at, pa.field(name, pa.dictionary(pa.int32(), pa.binary())))
    is_fetched = whole and not footer.file.stored_in.is_local
    options: dict[str, Any] = {"buffer_size": _BUFFER_BYTES}
    if is_fetched and footer.metadata.row_group(group).total_byte_size <= _MOST_FETCHED_BYTES:
        options = {"pre_buffer": True}
    elif is_fetched:
        options = {"buffer_size": _REMOTE_BUFFER_BYTES}
    with opened(footer, start, stop, read_dictionary=kept, **options) as parquet:
        for batch in parquet.iter_batches(size, [group], stored, use_threads=False):
            rows += len(batch)
            yield plain_batch(_completed(pa.Table.from_batches([batch]), constants), schema)
        check_rows(rows, stop - start)
