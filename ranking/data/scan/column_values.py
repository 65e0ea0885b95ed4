"""Any columns of scanned files as they are stored, in step with the rows of a source."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranking.core.errors import DataError
from ranking.core.features import offsets_of
from ranking.data.formats.arrow_cells import flattened, is_list, is_text
from ranking.data.formats.reader import CellsApart, CellsInRecords, ColumnError
from ranking.data.formats.record_file import RecordFile
from ranking.data.rows import Source
from ranking.data.scan.column_names import Place
from ranking.data.scan.file_index import ROWS_PER_MARK
from ranking.data.scan.indexed_file import IndexedFile
from ranking.data.scan.scan import Scan
from ranking.data.sources import numbers_in_files
from ranking.data.tasks import cut

Cells = list[pa.Array]  # some columns of the same rows
Find = Callable[[IndexedFile], Sequence[Place]]

_MARKS_AT_ONCE = 32
_ROWS_AT_ONCE = _MARKS_AT_ONCE * ROWS_PER_MARK


def column_values(scan: Scan, source: Source, find: Find) -> Iterator[Cells]:
    """Of the rows of `source`, which is made of the scan's. Text stays text, with its zeros.

    Types may differ from file to file, and where a stretch has no value.
    """
    first = int(numbers_in_files(source, 0, 1)[0])
    firsts = offsets_of(tuple(file.rows for file in scan.files))
    at = int(np.searchsorted(firsts, first, "right")) - 1
    skipped = (first - int(firsts[at])) // _ROWS_AT_ONCE

    def stretches() -> Iterator[Cells]:
        for file in scan.files[at:]:
            if file.rows:
                yield from _of_file(file, find(file), skipped if file is scan.files[at] else 0)

    blocks = cut(range(source.rows), _ROWS_AT_ONCE)
    wanted = (numbers_in_files(source, block.start, block.stop) for block in blocks)
    return _picked(stretches(), int(firsts[at]) + skipped * _ROWS_AT_ONCE, wanted)


def common_types(scan: Scan, find: Find) -> list[pa.DataType]:
    """Of each column. It is text where the files differ."""
    found = zip(*(_types(file, find(file)) for file in scan.files if file.rows), strict=True)
    types = ({*kinds} - {pa.null()} for kinds in found)
    return [kinds.pop() if len(kinds) == 1 else pa.string() for kinds in types]


def as_text(values: pa.Array, missing: str | None = "") -> pa.Array:
    if pa.types.is_fixed_size_binary(values.type) or isinstance(values.type, pa.BaseExtensionType):
        cells = values.to_pylist()  # such as UUIDs, which Arrow cannot turn into text
        values = pa.array([c and (c.hex() if isinstance(c, bytes) else str(c)) for c in cells])
    texts = values.cast(pa.string())
    if pa.types.is_floating(values.type):  # as pandas stores whole numbers beside a gap
        numbers = values.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 2.0**53))
        whole = pc.if_else(is_whole, numbers, 0.0).cast(pa.int64()).cast(pa.string())
        texts = pc.if_else(is_whole, whole, texts)
    return pc.if_else(values.is_null(nan_is_null=True), pa.scalar(missing, pa.string()), texts)


def row_places(scan: Scan) -> Iterator[pa.Array]:
    """The good rows' numbers from 0, counting the bad rows too."""
    first = 0
    for file in scan.files:
        for places in _places(file):
            yield pa.array(first + places)
        first += file.rows + file.index.findings.bad_rows


def _types(file: IndexedFile, places: Sequence[Place]) -> list[pa.DataType]:
    """A record that lacks a feature does not show its type."""
    types = [pa.null()] * len(places)
    for cells in _of_file(file, places):
        types = _agreed(file, places, types, cells)
        if pa.null() not in types:
            break
    return types


def _agreed(
    file: IndexedFile, places: Sequence[Place], types: list[pa.DataType], cells: Cells
) -> list[pa.DataType]:
    for place, known, values in zip(places, types, cells, strict=True):
        if len({known, values.type} - {pa.null()}) > 1:
            raise _unusable(file, ColumnError(place.name, "changes its type"))
    return [v.type if known == pa.null() else known for known, v in zip(types, cells, strict=True)]


def _of_file(file: IndexedFile, places: Sequence[Place], skipped: int = 0) -> Iterator[Cells]:
    """The good rows' values, after so many stretches."""
    # A constant needs some column's length.
    columns = sorted({place.column for place in places if place.column is not None})
    columns = columns or [file.reader.detected.columns.sparse[0]]
    types = [pa.null()] * len(places)
    try:
        for stored in _stored(file, columns, skipped):
            cells = [
                pa.repeat(place.constant, len(stored[0]))
                if place.column is None
                else _one_a_row(stored[columns.index(place.column)], place)
                for place in places
            ]
            types = _agreed(file, places, types, cells)
            yield cells
    except ColumnError as error:
        raise _unusable(file, error) from None


def _stored(file: IndexedFile, columns: list[int], skipped: int) -> Iterator[Cells]:
    reader = file.reader
    if isinstance(reader, CellsApart):
        first, places = skipped * _ROWS_AT_ONCE, islice(_places(file), skipped, None)
        yield from _picked(reader.cell_batches(columns, first), first, places)
        return
    assert isinstance(reader, CellsInRecords)
    for data, rows in _stretches(file, skipped=skipped):
        offsets = reader.decode(data, 0, rows).offsets
        if len(offsets) != rows:
            raise DataError(f"{file.file} has changed since it was scanned.\nRun again.")
        yield reader.cells(data, offsets, columns)


def _stretches(
    file: IndexedFile, begin: int | None = None, skipped: int = 0
) -> Iterator[tuple[Any, int]]:
    """What the reader fetches for a few marks at a time, and the good rows in that."""
    positions, rows = file.index.marks[:, 0].tolist(), file.click_marks()[0].tolist()
    positions[0] = positions[0] if begin is None else begin
    for first in range(skipped * _MARKS_AT_ONCE, len(rows) - 1, _MARKS_AT_ONCE):
        last = min(first + _MARKS_AT_ONCE, len(rows) - 1)
        data = file.reader.fetch(positions[first], positions[last], file.index.seek_points)
        yield data, rows[last] - rows[first]


def _places(file: IndexedFile) -> Iterator[np.ndarray]:
    if not file.index.findings.bad_rows:
        for first in range(0, file.rows, _ROWS_AT_ONCE):
            yield np.arange(first, min(first + _ROWS_AT_ONCE, file.rows))
        return
    reader, first = file.reader, 0
    begin = reader.layout.header_bytes if isinstance(reader, RecordFile) else 0
    for data, rows in _stretches(file, begin):
        decoded = reader.decode(data)
        good, bad = decoded.offsets[:rows], [fault.offset for fault in decoded.faults]
        while len(decoded.faults) < decoded.bad_rows:  # a decoder lists only so many
            decoded = reader.decode(data, decoded.faults[-1].record + 1)
            bad += [fault.offset for fault in decoded.faults]
        yield first + np.arange(rows) + np.searchsorted(bad, good)
        first += rows + len(bad)


def _picked(batches: Iterator[Cells], first: int, places: Iterator[np.ndarray]) -> Iterator[Cells]:
    """The rows at these rising places, of batches that begin at row `first`."""
    wanted = np.empty(0, np.int64)
    for cells in batches:
        stop = first + len(cells[0])
        while not len(wanted) or wanted[-1] < stop:
            if (more := next(places, None)) is None:
                break
            wanted = np.r_[wanted, more]
        here, wanted = np.split(wanted, [np.searchsorted(wanted, stop)])
        if len(here):
            yield [_without_views(values).take(here - first) for values in cells]
        if not len(wanted):
            return
        first = stop


def _without_views(values: pa.Array) -> pa.Array:
    """Arrow cannot take rows of those."""
    plain = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(values.type)
    return values.cast(plain) if plain else values


def _one_a_row(values: pa.Array, place: Place) -> pa.Array:
    """With bytes as text. A list of one value is that value, and an empty one is missing."""
    if is_list(values.type):
        items, counts = flattened(values)
        wanted = place.items or range(int(counts.max(initial=0)))
        if len(wanted) > 1:
            raise ColumnError(place.name, "has several values in a row")
        at = offsets_of(counts)[:-1] + wanted.start
        values = items.take(pa.array(at, mask=counts <= wanted.start))
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_nested(values.type):
        raise ColumnError(place.name, f"is of the type {values.type}")
    if not is_text(values.type):
        return values
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:  # bytes that are not UTF-8 stay distinct
        cells = values.to_pylist()
        texts = [None if c is None else c.decode(errors="backslashreplace") for c in cells]
        return pa.array(texts, pa.string())


def _unusable(file: IndexedFile, error: ColumnError) -> DataError:
    columns = file.reader.detected.columns
    is_id = columns.id is not None and columns.names[columns.id] == error.name
    kind, where = ("id column", " in data.id_column") if is_id else ("column", "")
    return DataError(
        f"{file.file}: the {kind} {error.name} {error.cause}.\nMend it, or name another{where}."
    )
