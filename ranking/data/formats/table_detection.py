"""Works out the features of an Arrow table, in Parquet or in memory, from its first rows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ranking.data.formats.arrow_cells import (
    flattened,
    is_date_or_time,
    is_list,
    is_text,
    plain_type,
    spelled,
    split_bags,
)
from ranking.data.formats.columns.labels import with_spelling
from ranking.data.formats.columns.list_columns import columns_with_lists
from ranking.data.formats.columns.roles import Columns, LayoutError, check_width
from ranking.data.formats.columns.survey import Survey
from ranking.data.formats.columns.text_bags import bag_doubt, bag_tokens
from ranking.data.formats.columns.tokens_or_ids import Appearance, appearance_of_table, holds_ids
from ranking.data.formats.reader import ReadSettings
from ranking.data.formats.row_check import ANY_COUNT
from ranking.data.formats.table import TableLayout, holds_bags, required_bag_sizes

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_SAMPLED_CELLS = 128

FirstRows = Callable[[pa.Schema], pa.RecordBatch]


@dataclass(frozen=True)
class DetectedTable:
    layout: TableLayout
    schema: pa.Schema  # the plain types of the columns that the layout needs
    appearance: Appearance | None
    doubts: tuple[str, ...]


class _FlatColumns:
    def __init__(self, stored: pa.Schema, first_rows: FirstRows) -> None:
        check_width(len(stored))
        self.names = ["" if _PANDAS_INDEX.fullmatch(name) else name for name in stored.names]
        self.types = {field.name: plain_type(field.type) for field in stored}
        self._first_rows = first_rows
        if len(self.types) < len(stored):
            twice = next(name for name in self.types if stored.names.count(name) > 1)
            raise LayoutError(f"two of its columns are named '{twice}'. Rename one")

    def schema(self, wanted: Sequence[str]) -> pa.Schema:
        return pa.schema({name: self.types[name] for name in wanted})

    def sample(self, wanted: Sequence[str]) -> dict[str, tuple[pa.Array, np.ndarray]]:
        """Each column's first values, and how many each row has."""
        batch = self._first_rows(self.schema(wanted)) if wanted else {}
        return {name: flattened(batch[name]) for name in wanted}


def survey_table(stored: pa.Schema, first_rows: FirstRows) -> Survey:
    table = _FlatColumns(stored, first_rows)
    names = table.names
    found = table.sample([name for name in names if table.types.get(name) is not None])
    cells = [spelled(found[name][0][:_SAMPLED_CELLS]) if name in found else None for name in names]
    return Survey(names, cells, [found[n][1].tolist() if n in found else [1] for n in names])


def detect_columns(
    stored: pa.Schema,
    first_rows: FirstRows,
    has_nulls: Callable[[str], bool],
    settings: ReadSettings,
) -> DetectedTable:
    table = _FlatColumns(stored, first_rows)
    names, types = table.names, table.types
    lists = table.sample([name for name in names if name and is_list(types[name])])
    longest = [int(lists[name][1].max()) if name in lists else 1 for name in names]
    columns = columns_with_lists(names, longest, settings.columns, ordered=True)
    for at in (columns.label, columns.weight, *columns.dense, *columns.sparse):
        if at is None:
            continue
        is_misplaced_date = is_date_or_time(stored.field(at).type) and at not in columns.sparse
        if types.get(names[at]) is None or is_misplaced_date:
            raise LayoutError(
                f"{stored.names[at]} is of the type {stored.types[at]}; expected numbers, text, "
                "a date as a token, or a list of those. Convert it, or name other columns"
            )

    sparse = columns.names_of(columns.sparse)
    label = [] if columns.label is None else [names[columns.label]]
    sample = table.sample([*label, *sparse])
    labels = spelled(sample[label[0]][0]) if label else []
    columns = with_spelling(columns, labels, settings.columns)
    separator = columns.spelling.bag_separator
    counts = [
        split_bags(cells, separator)[1] if separator and name not in lists else counts
        for name, (cells, counts) in sample.items()
    ]
    bag_sizes = required_bag_sizes(settings, [np.median(each) for each in counts[len(label) :]])
    if ANY_COUNT in bag_sizes:
        bag_sizes = tuple(_size_by_type(types[name], name, columns, has_nulls) for name in sparse)

    features = [sample[name][0][:_SAMPLED_CELLS] for name in sparse]
    texts = [spelled(cells) if is_text(cells.type) else [] for cells in features]
    appearance = appearance_of_table(
        [bag_tokens(t, separator) for t, f in zip(texts, features, strict=True) if is_text(f.type)],
        [cells.drop_null().to_pylist() for cells in features if not is_text(cells.type)],
    )
    layout = TableLayout(
        columns,
        settings.columns.num_dense,
        bag_sizes,
        holds_ids(settings.encoded, appearance),
        settings.limits,
        settings.rule,
        settings.bag_features,
    )
    doubts = tuple(filter(None, [bag_doubt(columns, texts)]))
    return DetectedTable(layout, table.schema(layout.names), appearance, doubts)


def _size_by_type(
    kind: pa.DataType, name: str, columns: Columns, has_nulls: Callable[[str], bool]
) -> int:
    is_fixed = pa.types.is_fixed_size_list(kind) and not holds_bags(kind.value_type, columns)
    if is_fixed and not has_nulls(name):  # a null list is an empty bag
        return int(kind.list_size)
    return ANY_COUNT if holds_bags(kind, columns) else 1
