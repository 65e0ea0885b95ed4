"""Parquet and NumPy files whose rows are checked as they are read."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from ranking.core.errors import DataError
from ranking.data.formats.columns.roles import ColumnChoice
from ranking.data.formats.reader import ReadSettings
from tests.support.tables import bags_of, scan_of, write_day, write_parquet

ROWS = 300_000
SETTINGS = ReadSettings(ColumnChoice(1, 1), id_limits=(ROWS,))


def write(folder, kind, ids, group_rows=16_384):
    folder.mkdir()
    labels, dense = np.arange(len(ids)) % 2, np.zeros(len(ids))
    if kind == "npy":
        write_day(folder, 0, labels, dense, [ids])
        return folder
    bags = pa.FixedSizeListArray.from_arrays(ids.ravel(), 2)
    bags = bags.cast(pa.list_(pa.int64())) if kind == "lists" else bags
    table = pa.table({"label": labels, "I1": dense, "C1": bags})
    return write_parquet(folder / "a", table, row_group_size=group_rows)


def pairs(rows=ROWS):
    return np.arange(rows).repeat(2).reshape(-1, 2)


@pytest.mark.parametrize("kind", ["parquet", "npy"])
def test_a_late_bad_row_is_found_when_it_is_read(tmp_path, kind):
    ids = pairs()
    ids[299_000, 1] = ROWS
    path = write(tmp_path / "data", kind, ids)
    for _ in ("scanned", "cached"):
        scan = scan_of(path, SETTINGS, tmp_path / "cache", headers_only=True)
        statistics = scan.statistics
        assert (statistics.rows, *statistics.bag_min, *statistics.bag_max) == (ROWS, 2, 2)
        assert not statistics.is_complete
    assert bags_of(scan.source().read(290_000, 292_048)) == ids[290_000:292_048, None].tolist()
    with pytest.raises(DataError, match=f"row 299001: .* has the id {ROWS}, beyond its table"):
        scan.source().read(298_000, ROWS)
    with pytest.raises(ValueError, match="not counted"):
        scan.source().click_marks()
    with pytest.raises(DataError, match="row 299001"):
        scan_of(path, SETTINGS, tmp_path / "cache")


@pytest.mark.parametrize(
    ("kind", "rows", "group_rows", "skip"),
    [
        ("lists", ROWS, 16_384, False),
        ("parquet", ROWS, ROWS, False),
        ("npy", ROWS, None, True),
        ("npy", 1000, None, False),
    ],
    ids=["bags may vary", "large row groups", "bad rows are skipped", "few rows"],
)
def test_all_rows_are_scanned_where_the_header_is_not_enough(
    tmp_path, kind, rows, group_rows, skip
):
    path = write(tmp_path / "data", kind, pairs(rows), group_rows)
    settings = replace(SETTINGS, skip_bad_rows=skip)
    statistics = scan_of(path, settings, tmp_path / "cache", headers_only=True).statistics
    assert statistics.is_complete
    assert (statistics.clicks, statistics.token_max[0]) == (rows // 2, rows - 1)


def test_the_digest_follows_the_first_rows_and_the_count(tmp_path):
    def statistics(name, ids, **options):
        path = write(tmp_path / name, "npy", ids)
        return scan_of(path, SETTINGS, tmp_path / "cache", headers_only=True, **options).statistics

    whole, cut = statistics("a", pairs()), statistics("b", pairs(), max_rows=ROWS - 1)
    assert cut.rows == ROWS - 1
    assert whole.digest == statistics("c", pairs()).digest
    assert len({whole.digest, cut.digest, statistics("d", pairs()[::-1]).digest}) == 3
