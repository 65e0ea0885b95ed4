"""Works out the features of an Arrow table, in Parquet or in memory, from its first rows."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from ranking.data.formats.arrow_cells import flattened, is_list, is_text, plain_type
from ranking.data.formats.columns.list_columns import columns_with_lists
from ranking.data.formats.columns.roles import LayoutError
from ranking.data.formats.columns.tokens_or_ids import Appearance, appearance_of_table, holds_ids
from ranking.data.formats.reader import ReadSettings
from ranking.data.formats.row_check import ANY_COUNT
from ranking.data.formats.table import TableLayout, required_bag_sizes

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_SAMPLED_CELLS = 128

FirstRows = Callable[[pa.Schema], pa.RecordBatch]


def detect_columns(
    stored: pa.Schema,
    first_rows: FirstRows,
    has_nulls: Callable[[str], bool],
    settings: ReadSettings,
) -> tuple[TableLayout, pa.Schema, Appearance | None]:
    """The layout, the plain types of the columns that it needs, and how the features look."""
    names = ["" if _PANDAS_INDEX.fullmatch(name) else name for name in stored.names]
    types = {field.name: plain_type(field.type) for field in stored}
    if len(types) < len(stored):
        twice = next(name for name in types if stored.names.count(name) > 1)
        raise LayoutError(f"two of its columns are named '{twice}'. Rename one")

    def sample(wanted: Sequence[str]) -> dict[str, tuple[pa.Array, np.ndarray]]:
        batch = first_rows(pa.schema({name: types[name] for name in wanted})) if wanted else {}
        return {name: flattened(batch[name]) for name in wanted}

    lists = sample([name for name in names if name and is_list(types[name])])
    counts = [lists[name][1] if name in lists else np.ones(1, int) for name in names]
    longest = [int(column.max()) for column in counts]
    columns = columns_with_lists(names, longest, settings.columns, ordered=True)
    for at in (columns.label, columns.weight, *columns.dense, *columns.sparse):
        if at is not None and types.get(names[at]) is None:
            raise LayoutError(
                f"{stored.names[at]} is of the type {stored.types[at]}; expected numbers, text, "
                "or a list of either. Convert it, or name other columns"
            )

    sparse = [names[at] for at in columns.sparse]
    bag_sizes = required_bag_sizes(settings, [np.median(counts[at]) for at in columns.sparse])
    if ANY_COUNT in bag_sizes:
        bag_sizes = tuple(_size_by_type(types[name], name, has_nulls) for name in sparse)
    appearance = _appearance([cells for cells, _ in sample(sparse).values()])
    layout = TableLayout(
        columns,
        settings.columns.num_dense,
        bag_sizes,
        holds_ids(settings.encoded, appearance),
        settings.limits,
        settings.rule,
        settings.bag_features,
    )
    return layout, pa.schema({name: types[name] for name in layout.names}), appearance


def _size_by_type(kind: pa.DataType, name: str, has_nulls: Callable[[str], bool]) -> int:
    if pa.types.is_fixed_size_list(kind) and not has_nulls(name):  # a null list is an empty bag
        return int(kind.list_size)
    return ANY_COUNT if is_list(kind) else 1


def _appearance(features: Sequence[pa.Array]) -> Appearance | None:
    texts, numbers = [], []
    for cells in features:
        values = [cell for cell in cells[:_SAMPLED_CELLS].to_pylist() if cell is not None]
        if is_text(cells.type):
            texts.append([cell.decode(errors="replace") for cell in values])
        else:
            numbers.append(values)
    return appearance_of_table(texts, numbers)
