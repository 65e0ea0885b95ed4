"""What tells a scanned row from the others: its value in the id column, or its place."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ranking.core.errors import DataError
from ranking.data.formats.arrow_cells import is_text
from ranking.data.formats.reader import IdColumnError, IdsApart, IdsInRecords
from ranking.data.formats.record_file import RecordFile
from ranking.data.scan.indexed_file import IndexedFile
from ranking.data.scan.scan import Scan

_MARKS_AT_ONCE = 32
_ROWS_AT_ONCE = 16_384


def id_name(scan: Scan) -> str | None:
    """None if the files have no id column. One without a heading is called `id`."""
    lacking = [file for file in scan.files if file.reader.detected.columns.id is None]
    if len(lacking) == len(scan.files):
        return None
    if lacking:
        raise DataError(
            f"{lacking[0].file} has no id column, while other files have.\nPredict them separately."
        )
    name = _id_column(scan.files[0])
    return "id" if name in ("", f"column {scan.detected.columns.id}") else name


def row_ids(scan: Scan) -> Iterator[pa.Array]:
    """The good rows' ids in order, all of one type. Text stays text, with any leading zeros."""
    files = [file for file in scan.files if file.rows]
    is_mixed = len(files) > 1 and len({next(_ids(file)).type for file in files}) > 1
    for file in files:
        for ids in _ids(file):
            yield ids.cast(pa.string()) if is_mixed else ids


def row_places(scan: Scan) -> Iterator[pa.Array]:
    """The good rows' numbers from 0, counting the bad rows too."""
    first = 0
    for file in scan.files:
        for places in _places(file):
            yield pa.array(first + places)
        first += file.rows + file.index.findings.bad_rows


def _id_column(file: IndexedFile) -> str:
    columns = file.reader.detected.columns
    assert columns.id is not None
    return columns.names[columns.id]


def _ids(file: IndexedFile) -> Iterator[pa.Array]:
    try:
        yield from _read_ids(file)
    except IdColumnError as error:
        raise _unusable(file, str(error)) from None


def _read_ids(file: IndexedFile) -> Iterator[pa.Array]:
    reader = file.reader
    if isinstance(reader, IdsApart):
        yield from _of_good_rows(file, reader.id_batches())
        return
    assert isinstance(reader, IdsInRecords)
    kind = None
    for data, rows in _stretches(file):
        ids = _readable(reader.ids(data, reader.decode(data, 0, rows).offsets))
        kind = kind or ids.type
        if len(ids) != rows or ids.type != kind:
            raise _unusable(file, "changes its type, or the file has changed since it was scanned")
        yield ids


def _stretches(file: IndexedFile, begin: int | None = None) -> Iterator[tuple[Any, int]]:
    """What the reader fetches for a few marks at a time, and the good rows in that."""
    positions, rows = file.index.marks[:, 0].tolist(), file.click_marks()[0].tolist()
    positions[0] = positions[0] if begin is None else begin
    for first in range(0, len(rows) - 1, _MARKS_AT_ONCE):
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


def _of_good_rows(file: IndexedFile, batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
    places, wanted, first = _places(file), np.empty(0, np.int64), 0
    for ids in batches:
        stop = first + len(ids)
        while not len(wanted) or wanted[-1] < stop:
            if (more := next(places, None)) is None:
                break
            wanted = np.r_[wanted, more]
        if not len(wanted):
            return
        here, wanted = np.split(wanted, [np.searchsorted(wanted, stop)])
        yield _readable(ids).take(here - first)
        first = stop


def _readable(ids: pa.Array) -> pa.Array:
    """Bytes as text."""
    if not is_text(ids.type):
        return ids
    try:
        return ids.cast(pa.string())
    except pa.ArrowInvalid:  # bytes that are not UTF-8 stay distinct
        cells = ids.to_pylist()
        texts = [None if c is None else c.decode(errors="backslashreplace") for c in cells]
        return pa.array(texts, pa.string())


def _unusable(file: IndexedFile, cause: str) -> DataError:
    return DataError(
        f"{file.file}: the id column {_id_column(file)} {cause}.\n"
        "Mend it, or name another in data.id_column."
    )
