"""A pandas or Arrow table in memory, decoded as the same rows in a file would be."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranking.core.errors import DataError
from ranking.core.scoring_config import InputConfig
from ranking.data.formats.arrow_cells import flattened, is_list, is_text
from ranking.data.formats.columns import LayoutError
from ranking.data.formats.parquet_detection import detect_columns
from ranking.data.formats.reader import ReadSettings
from ranking.data.formats.table import TableLayout
from ranking.data.rows import RawRows
from ranking.scoring.matching import fitting_settings, ids_for_tokens, tokens_for_ids
from ranking.scoring.run import TrainedRun

_SAMPLE_ROWS = 128
_CRITEO_TOKEN = re.compile(rb"[0-9a-f]{8}", re.IGNORECASE)
_DIGITS = re.compile(rb"-?\d+(\.0+)?")


def as_arrow(table: Any) -> pa.Table:
    is_frame = hasattr(table, "iloc") and hasattr(table, "columns")
    try:
        if is_frame:
            names, columns = zip(*table.items(), strict=True) if len(table.columns) else ((), ())
            table = pa.table(list(map(_column, columns)), list(map(str, names)))
        elif isinstance(table, Mapping):
            table = pa.table({str(name): _column(cells) for name, cells in table.items()})
        elif not isinstance(table, pa.Table):
            table = pa.table(table)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"cannot read a {type(table).__name__} as a table ({error}).\n"
            "Give a pandas DataFrame, an Arrow table, or a dict of columns."
        ) from None
    if all(name.isdecimal() for name in table.column_names):  # positions, as pandas gives them
        return table.select(np.argsort([int(name) for name in table.column_names]).tolist())
    return table


def _column(cells: Any) -> pa.Array:
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # read_csv leaves numbers among a column's strings
        return pa.array([None if cell is None else str(cell) for cell in cells])


def decode_table(
    run: TrainedRun, table: pa.Table, asked: InputConfig, batch_size: int
) -> Iterator[RawRows]:
    """The rows in order, without labels or weights, which a prediction does not need."""

    def first_rows(schema: pa.Schema) -> pa.RecordBatch:
        return _plain(table.slice(0, _SAMPLE_ROWS), schema)

    def detect(settings: ReadSettings) -> tuple[TableLayout, pa.Schema, str | None]:
        return detect_columns(table.schema, first_rows, lambda name: True, settings)

    try:
        layout, schema, _ = detect(fitting_settings(run, asked, lambda s: detect(s)[0].columns))
    except LayoutError as error:
        # Here the keys are arguments.
        cause = re.sub(r"data\.(\w+_columns)", r"\1=", str(error))
        raise DataError(f"the table does not fit {run.folder}: {cause}.") from None
    layout = replace(layout, columns=replace(layout.columns, label=None, weight=None))
    schema = pa.schema(map(schema.field, layout.names))
    sparse = layout.columns.names_of(layout.columns.sparse)
    misread = [] if asked.encoded is not None else _misread_as_numbers(run, table, schema, sparse)
    for first in range(0, len(table), batch_size):
        batch = _plain(table.slice(first, batch_size), schema)
        for name in misread:
            at = batch.schema.get_field_index(name)
            batch = batch.set_column(at, name, _as_digits(batch[name], name, first))
        decoded = layout.decode(batch)
        for fault in decoded.faults:
            raise DataError(f"the table's row {first + fault.record}, from 0: {fault.cause}.")
        yield decoded.rows


def _plain(table: pa.Table, schema: pa.Schema) -> pa.RecordBatch:
    columns = [table[field.name].cast(field.type).combine_chunks() for field in schema]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _misread_as_numbers(
    run: TrainedRun, table: pa.Table, schema: pa.Schema, sparse: tuple[str, ...]
) -> list[str]:
    """The columns of tokens such as 00123456, which pandas takes for numbers. Refuses mix-ups."""
    numeric, texts = [], []
    for name in sparse:
        kind = schema.field(name).type
        column = table[name].cast(kind)
        present = column.filter(pc.invert(pc.is_null(column, nan_is_null=True)))
        cells, _ = flattened(present.slice(0, _SAMPLE_ROWS).combine_chunks())
        if is_text(cells.type):
            texts += [cell for cell in cells.to_pylist() if cell]
        elif len(cells):
            numeric.append(name)
    are_criteo = bool(texts) and all(map(_CRITEO_TOKEN.fullmatch, texts))
    has_words = not all(map(_DIGITS.fullmatch, texts))
    was_stated = run.config.data.encoded != "auto"
    if run.encoding.encoded:
        if are_criteo and has_words:
            raise tokens_for_ids("the table", run)
        return []
    if (numeric or texts) and not (has_words or are_criteo or was_stated):
        raise ids_for_tokens("the table", run, "encoded=False")
    were_text = run.token_format == "tsv" or are_criteo
    return [name for name in numeric if were_text and not is_list(schema.field(name).type)]


def _as_digits(cells: pa.Array, name: str, first_row: int) -> pa.Array:
    """The text that they were read from, short of leading zeros, which a hex token can spare."""
    if pa.types.is_floating(cells.type):
        values = cells.to_numpy(zero_copy_only=False)
        is_exact = (values == np.floor(values)) & (abs(values) < 2 / np.finfo(values.dtype).eps)
        for row in np.flatnonzero(~is_exact & ~np.isnan(values)):
            raise DataError(
                f"the table's row {first_row + row}, from 0: {name} is {values[row]}. A token such "
                "as 1234e567 was read as a number, and cannot be restored.\n"
                "Read the sparse columns as text: pandas.read_csv(..., dtype=str)."
            )
        cells = pa.array(values, pa.int64(), from_pandas=True)
    return cells.cast(pa.string()).cast(pa.binary())
