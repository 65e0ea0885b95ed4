"""The columns that `predict` writes before the probability: the id, and those to keep."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from ranking.core.config.settings import Column
from ranking.data.scan.column_names import Place, id_name, id_place
from ranking.data.scan.column_values import Cells, as_text, column_values, common_types, row_places
from ranking.data.scan.indexed_file import IndexedFile
from ranking.scoring.columns import InputColumns
from ranking.scoring.predictions import COLUMN

_RENAMED = "input_"  # before a name that is taken


def passed_through(
    columns: InputColumns, keep: Sequence[Column], skips_bad_rows: bool
) -> tuple[list[str], list[Iterator[Cells]]]:
    """Their names, and streams that together have their values. Each column comes once."""
    scan = columns.rows.whole
    assert scan is not None
    names: list[str] = []
    streams: list[Iterator[Cells]] = []
    if name := id_name(scan):
        names.append("id" if name == COLUMN else name)
    elif skips_bad_rows:  # else nothing would show that a row is missing, and all after it shift
        names.append("row")
        streams.append([places] for places in row_places(scan))

    def with_id(file: IndexedFile, wanted: Sequence[Column]) -> list[Place]:
        kept = columns.places(file, [("keep", column) for column in wanted])
        return [id_place(file), *kept] if name else kept

    new, seen = [], {place.where for place in with_id(scan.files[0], ())}
    for column in keep:
        (place,) = columns.places(scan.files[0], [("keep", column)])
        if place.where not in seen:
            seen.add(place.where)
            new.append(column)
            names.append(_unused(place.name or f"column {column}", [*names, COLUMN]))
    if seen:
        types = common_types(scan, lambda file: with_id(file, new))
        batches = column_values(scan, columns.rows.split.source, lambda file: with_id(file, new))
        streams.append(list(map(_as_type, cells, types)) for cells in batches)
    return names, streams


def _unused(name: str, taken: Sequence[str]) -> str:
    return _unused(_RENAMED + name, taken) if name in taken else name


def _as_type(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Where it differs, the values are all missing, or the type is text."""
    if values.type == kind:
        return values
    return pa.nulls(len(values), kind) if values.type == pa.null() else as_text(values, None)
