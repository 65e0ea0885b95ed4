"""The id column of TFRecord and Parquet files."""

import pyarrow as pa
import pytest

from ranking.core.errors import DataError
from ranking.data.formats.columns.roles import ColumnChoice
from ranking.data.formats.reader import ReadSettings
from ranking.data.scan.column_names import id_place
from ranking.data.scan.column_values import column_values
from tests.support.logs import write_tfrecord
from tests.support.tables import scan_of, write_parquet

ROWS = 600  # more than lie between two marks of a scan
BAD_ROWS = (0, 7, 550)


def write(path, layout, ids):
    labels = [2 if row in BAD_ROWS else row % 2 for row in range(ROWS)]
    columns = {"id": ids, "label": labels, "C1": [3] * ROWS}
    if layout == "parquet":
        return write_parquet(path, pa.table(columns), row_group_size=250)
    size = 200 if layout == "many rows a record" else 1
    records = [
        {name: values[first : first + size] for name, values in columns.items()}
        for first in range(0, ROWS, size)
    ]
    return write_tfrecord(path, records)


def ids_of(path):
    settings = ReadSettings(ColumnChoice(0, 1), skip_bad_rows=True)
    scan = scan_of(path, settings, path.parent / "cache")
    batches = column_values(scan, scan.source(), lambda file: [id_place(file)])
    return [value for (ids,) in batches for value in ids.to_pylist()]


@pytest.mark.parametrize("layout", ["one row a record", "many rows a record", "parquet"])
@pytest.mark.parametrize("kind", [int, float, str])
def test_the_good_rows_keep_their_ids(tmp_path, layout, kind):
    ids = [kind(f"00{row}") for row in range(ROWS)]
    stored = [text.encode() for text in ids] if kind is str else ids
    expected = [value for row, value in enumerate(ids) if row not in BAD_ROWS]
    assert ids_of(write(tmp_path / "a", layout, stored)) == expected


def test_only_a_bad_record_may_have_an_id_of_another_kind(tmp_path):
    ids = [b"x" if row in BAD_ROWS else row for row in range(ROWS)]
    expected = [row for row in range(ROWS) if row not in BAD_ROWS]
    assert ids_of(write(tmp_path / "a", "one row a record", ids)) == expected
    ids[9] = b"x"
    with pytest.raises(DataError, match=r"b: the id column id changes its type"):
        ids_of(write(tmp_path / "b", "one row a record", ids))


def test_a_list_is_no_id(tmp_path):
    with pytest.raises(DataError, match="a: the id column id has several values in a row"):
        ids_of(write(tmp_path / "a", "parquet", [[row, row] for row in range(ROWS)]))
