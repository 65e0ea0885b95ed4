"""A pandas or Arrow table in memory, decoded as the same rows in a file would be."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ranking.core.batch import Batch
from ranking.core.config.scoring import InputConfig
from ranking.core.errors import DataError
from ranking.data.encoding.as_trained import settings_as_trained
from ranking.data.encoding.encoding import Encoding
from ranking.data.encoding.first_glance import is_surely_same_kind
from ranking.data.encoding.same_kind import check_first_rows, check_rounded, position_warnings
from ranking.data.encoding.token_rule import rule_for_table, with_hex_reading
from ranking.data.formats.arrow_cells import plain_batch
from ranking.data.formats.cells import TokenRule
from ranking.data.formats.columnar.prepared_mark import attributes_in, mark_of
from ranking.data.formats.columns.roles import LayoutError
from ranking.data.formats.columns.tokens_or_ids import refuse_tokens_for_ids
from ranking.data.formats.nested import flat_table
from ranking.data.formats.reader import Detected, ReadSettings
from ranking.data.formats.records import Decoded
from ranking.data.formats.table import TableLayout
from ranking.data.formats.table_detection import detect_columns
from ranking.data.prepared.manifest import Manifest
from ranking.data.rows import RawRows
from ranking.scoring.python_cells import as_column
from ranking.scoring.read_settings import asked_settings
from ranking.scoring.run import TrainedRun

_SAMPLE_ROWS = 128


def as_arrow(table: Any) -> pa.Table:
    is_frame = hasattr(table, "iloc") and hasattr(table, "columns")
    try:
        if is_frame:
            names, columns = zip(*table.items(), strict=True) if len(table.columns) else ((), ())
            table = pa.table(list(map(as_column, columns)), list(map(str, names)))
        elif isinstance(table, Mapping):
            table = pa.table({str(name): as_column(cells) for name, cells in table.items()})
        elif not isinstance(table, pa.Table):
            table = pa.table(table)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"cannot read a {type(table).__name__} as a table ({error}).\n"
            "Give a pandas DataFrame, an Arrow table, or a dict of columns."
        ) from None
    if all(name.isdecimal() for name in table.column_names):  # positions, as pandas gives them
        return table.select(np.argsort([int(name) for name in table.column_names]).tolist())
    return flat_table(table)


def encode_table(
    run: TrainedRun, encoding: Encoding, given: Any, asked: InputConfig, batch_size: int
) -> Iterator[Batch]:
    """The rows in order, without labels or weights, which a prediction does not need."""
    table = as_arrow(given)
    settings = settings_as_trained(encoding, asked_settings(run, asked, needs_label=False))
    if not len(table):
        return
    mark = mark_of(getattr(given, "attrs", None) or attributes_in(table.schema))
    is_prepared = mark is not None and not encoding.origin.was_prepared
    if mark and is_prepared:
        manifest = Manifest.of_mark(mark)
        run.check_prepared(manifest, "the table")
        settings = manifest.read_settings()
        encoding = manifest.reading(encoding)
    layout, schema, detected = _detect(run, table, settings)
    is_vouched, sample = asked.encoded is not None, table[:_SAMPLE_ROWS]
    rule = layout.rule if is_vouched else _token_rule(run, sample, layout, schema, detected)
    if rule != layout.rule:  # its numbers were text, so none can have been rounded in training
        layout = replace(layout, rule=rule)
        encoding = replace(encoding, origin=replace(encoding.origin, had_rounded_tokens=False))

    starts = range(0, len(table), batch_size)
    decoded = (layout.decode(plain_batch(table.slice(at, batch_size), schema)) for at in starts)
    parts = map(partial(_good_rows, encoding), decoded, starts)
    yield from encode_parts(run, encoding, parts, None if is_prepared else detected, is_vouched)


def _good_rows(encoding: Encoding, decoded: Decoded, first: int) -> RawRows:
    if decoded.faults:
        fault = decoded.faults[0]
        raise DataError(f"{place_of(first + fault.record)}: {fault.cause}.")
    if decoded.rewritten_tokens:
        check_rounded(encoding, place_of(first + decoded.first_rewritten))
    return decoded.rows


def place_of(row: int) -> str:
    return f"the table's row {row}, from 0"


def encode_parts(
    run: TrainedRun,
    encoding: Encoding,
    parts: Iterable[RawRows],
    detected: Detected | None,
    is_vouched: bool,
) -> Iterator[Batch]:
    """Refuses rows of another kind than those of training, unless `detected` is None."""
    first = 0
    for rows in parts:
        numbers = np.arange(first, first + len(rows))
        if detected and not first and not is_surely_same_kind(encoding, rows):
            profile = check_first_rows(
                encoding, "the table", detected, rows, run.seen_ids, is_vouched=is_vouched
            )
            encoding = with_hex_reading(encoding, [profile], "the table")
        if detected and not first:
            for notice in position_warnings(encoding, {"the table": detected}):
                warnings.warn(notice, stacklevel=4)
        yield _for_bags(encoding, rows.lengths).encode(rows, numbers) | {"row": numbers}
        first += len(rows)


def _for_bags(encoding: Encoding, lengths: np.ndarray) -> Encoding:
    """The usual case first, as working it out would be a tenth of a request's time."""
    if not encoding.expansion and encoding.bag_sizes and (lengths == encoding.bag_sizes).all():
        return encoding
    return encoding.for_bags(lengths.min(0), lengths.max(0), "the table")


def _detect(
    run: TrainedRun, table: pa.Table, settings: ReadSettings
) -> tuple[TableLayout, pa.Schema, Detected]:
    def first_rows(schema: pa.Schema) -> pa.RecordBatch:
        return plain_batch(table.slice(0, _SAMPLE_ROWS), schema)

    try:
        found = detect_columns(table.schema, first_rows, lambda name: True, settings)
    except LayoutError as error:
        raise DataError(f"the table does not fit {run.folder}: {error}.") from None
    layout, schema, appearance = found.layout, found.schema, found.appearance
    refuse_tokens_for_ids("the table", layout.encoded, appearance)
    detected = Detected("table", "", layout.columns, layout.encoded, appearance)
    layout = replace(layout, columns=replace(layout.columns, label=None, weight=None))
    return layout, pa.schema(map(schema.field, layout.names)), detected


def _token_rule(
    run: TrainedRun, sample: pa.Table, layout: TableLayout, schema: pa.Schema, detected: Detected
) -> TokenRule:
    def gives_known_tokens(rule: TokenRule) -> bool:
        rows = replace(layout, rule=rule).decode(plain_batch(sample, schema)).rows
        return run.seen_ids.mistyped_feature(detected, rows, is_vouched=False) is None

    names = layout.columns.names_of(layout.columns.sparse)
    cells = (cell for name in names for cell in sample[name].to_pylist())
    texts = (cell for cell in cells if cell and isinstance(cell, str))
    return rule_for_table(layout.rule, texts, gives_known_tokens)
