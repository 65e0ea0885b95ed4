"""Tables as Spark, Hive and pandas write them."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from ranking import DataError
from ranking.data.scan.findings import scan_warnings
from ranking.data.splits.splits import open_splits
from tests.support import logs
from tests.support.runs import config_of
from tests.support.shop_log import COUNTS, assert_read_as, read, saved, shop_frame
from tests.support.tables import bags_of, write_parquet

FRAME = shop_frame()
TABLE = pa.Table.from_pandas(FRAME, preserve_index=False)
VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


@pytest.mark.parametrize("format", ["parquet", "csv"])
@pytest.mark.parametrize("by", [["C2"], ["C1", "C2"], ["label"], ["I1"]], ids="-".join)
@pytest.mark.parametrize(
    "settings", [COUNTS, {"data.sparse_columns": ["C1", "C2"], "data.bag_separator": "|"}]
)
def test_partition_columns_come_from_the_folders(tmp_path, format, by, settings):
    frame = FRAME.replace({"C2": {"tv": "t v/4=k"}}).assign(I1=FRAME.I1 % 3, C1=FRAME.C1.str[:3])
    ds.write_dataset(
        pa.Table.from_pandas(frame, preserve_index=False),
        tmp_path,
        format=format,
        partitioning=by,
        partitioning_flavor="hive",
        preserve_order=True,
    )
    assert_read_as(read(tmp_path, settings), frame.sort_values(by, kind="stable"))


def test_partitions_that_are_null_unused_or_taken_as_the_rest(tmp_path):
    for day, rows in (("2022-01-11", FRAME[:50]), ("__HIVE_DEFAULT_PARTITION__", FRAME[50:])):
        (folder := tmp_path / "y=2022" / f"day={day}").mkdir(parents=True)
        saved(rows, folder / "part-0.parquet")
    assert_read_as(read(tmp_path), FRAME)
    frame = FRAME.assign(y="2022", day=["2022-01-11"] * 50 + [""] * 150)
    rest = {"data.sparse_columns": "rest", "data.label_column": "label"}
    assert_read_as(read(tmp_path, rest), frame, sparse=("C1", "C2", "y", "day"))


def test_parts_without_rows_are_passed_over_in_silence(tmp_path):
    write_parquet(tmp_path / "part-00000-c000.snappy.parquet", TABLE[:0])
    write_parquet(tmp_path / "part-00001-c000.snappy.parquet", TABLE)
    assert_read_as(read(tmp_path, {"data.sparse_columns": "rest"}), FRAME)
    config = config_of(COUNTS | {"data.format": "parquet", "data.train": tmp_path})
    assert scan_warnings(open_splits(config).train_scan) == []
    (tmp_path / "part-00002-c000.snappy.parquet").touch()  # which no writer leaves on purpose
    with pytest.raises(DataError, match=r"part-00002.*the file is empty"):
        read(tmp_path)


@pytest.mark.parametrize(
    "kind", [pa.date32(), pa.date64(), pa.timestamp("ns"), pa.timestamp("ms", "UTC")], ids=str
)
def test_a_date_is_the_token_of_its_text(tmp_path, kind):
    days = [datetime.date(2022, 1, 1 + n % 28) for n in FRAME.I1]
    table = TABLE.set_column(3, "C2", pa.array(days).cast(kind))
    assert_read_as(read(write_parquet(tmp_path / "a", table)), FRAME.assign(C2=days))
    lists = pa.array([[day, day] for day in days]).cast(pa.list_(kind))
    bags = read(write_parquet(tmp_path / "b", table.set_column(3, "C2", lists)))
    assert_read_as(bags, FRAME.assign(C2=[[day, day] for day in days]))


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/Paris"])
def test_a_time_is_one_token_in_parquet_and_in_text(tmp_path, zone):
    frame = FRAME.assign(C2=pd.Timestamp("2022-01-11", tz=zone) + pd.to_timedelta(FRAME.I1, "h"))
    tokens = bags_of(read(saved(frame, tmp_path / "a.parquet")))
    assert len({row[1][0] for row in tokens}) == frame.C2.nunique()
    assert bags_of(read(saved(frame, tmp_path / "a.csv"))) == tokens
    in_iso = frame.assign(C2=frame.C2.map(pd.Timestamp.isoformat))
    assert bags_of(read(saved(in_iso, tmp_path / "b.csv"))) == tokens


@pytest.mark.parametrize("group_rows", [64, 20_000])
def test_the_fields_of_structs(tmp_path, group_rows):
    frame = shop_frame(17_000 if group_rows > 64 else 200)
    users = [{"shop": c1, "on": {"device": c2}} for c1, c2 in zip(frame.C1, frame.C2, strict=True)]
    users[5], frame.loc[5, ["C1", "C2"]] = None, ""
    table = pa.table({"user": users, "label": frame.label, "I1": frame.I1})
    path = write_parquet(tmp_path / "a", table, row_group_size=group_rows)
    for sparse in (["user.shop", "user.on.device"], "rest"):
        keys = {"data.dense_columns": ["I1"], "data.sparse_columns": sparse}
        assert_read_as(read(path, keys), frame)


def as_spark_vector(values):
    if np.count_nonzero(values) > 1:
        return {"type": 1, "values": values}
    indices = np.flatnonzero(values)
    return {"type": 0, "size": len(values), "indices": indices, "values": values[indices]}


@pytest.mark.parametrize("format", ["auto", "parquet"])
@pytest.mark.parametrize("form", ["list", "fixed", "spark"])
@pytest.mark.parametrize("dense", [["v"], ["I1", "v"], ["v", "I1"]], ids="-".join)
def test_a_vector_is_dense_features(tmp_path, format, form, dense):
    random = np.random.default_rng(0)
    values = random.random((200, 3)) * (random.random((200, 3)) < 0.5)
    vectors = {
        "list": pa.array([None, *values[1:]]),
        "fixed": pa.array([np.full(3, np.nan), *values[1:]], pa.list_(pa.float64(), 3)),
        "spark": pa.array([None, *map(as_spark_vector, values[1:])], VECTOR),
    }
    values[0] = np.nan
    path = write_parquet(tmp_path / "a", TABLE.append_column("v", vectors[form]))
    keys = {"data.format": format, "data.dense_columns": dense, "data.sparse_columns": ["C1", "C2"]}
    columns = [name for column in dense for name in (["I1"] if column == "I1" else "xyz")]
    expected = FRAME.assign(x=values[:, 0], y=values[:, 1], z=values[:, 2])
    assert_read_as(read(path, keys), expected, dense=columns)


def test_a_vector_past_the_limit_is_refused_only_if_it_is_used(tmp_path):
    vectors = pa.array([{"type": 0, "size": 2**30, "indices": [7], "values": [1]}] * 200, VECTOR)
    path = write_parquet(tmp_path / "a", TABLE.append_column("v", vectors))
    assert_read_as(read(path), FRAME)
    with pytest.raises(DataError, match="limit of 10,000 dense features"):
        read(path, {"data.dense_columns": ["v"], "data.sparse_columns": ["C1"]})


def test_ids_as_floats_and_signs_as_labels_in_records(tmp_path):
    frame = FRAME.assign(C1=FRAME.I1 + 100, C2=FRAME.I1 % 4)
    records = [
        {"label": [2.0 * label - 1], "I1": [float(i1)], "C1": [float(c1)], "C2": [float(c2)]}
        for label, i1, c1, c2 in frame.to_numpy().tolist()
    ]
    path = logs.write_tfrecord(tmp_path / "a", records)
    for settings in (COUNTS, {"data.sparse_columns": "rest"}):
        assert_read_as(read(path, settings), frame, encoded=True)


def test_lists_past_the_limit_are_refused_by_the_footer(tmp_path):
    rows, size = 1024, 17_000
    bags = pa.FixedSizeListArray.from_arrays(np.zeros(rows * size, np.int8), size)
    pq.write_table(
        pa.table({"label": [0, 1] * 512, "I1": np.ones(rows), "C1": bags}), tmp_path / "a"
    )
    with pytest.raises(DataError, match="17,000 values a row; the limit is 2,048 on average"):
        read(tmp_path / "a", COUNTS | {"features.num_sparse": 1})


def test_a_partition_is_data_whatever_its_name(tmp_path):
    for folder, rows in (("site=a.json", FRAME[:50]), ("site=b.md", FRAME[50:])):
        (tmp_path / folder).mkdir()
        saved(rows, tmp_path / folder / "checksum-ads.parquet")
    assert_read_as(read(tmp_path), FRAME)


def test_partitions_by_a_label_of_signs_name_the_key(tmp_path):
    for sign, rows in ((1, FRAME[FRAME.label == 1]), (-1, FRAME[FRAME.label == 0])):
        (tmp_path / f"click={sign}").mkdir()
        saved(rows.drop(columns="label"), tmp_path / f"click={sign}" / "part-0.parquet")
    with pytest.raises(DataError, match=r"data\.positive_label"):
        read(tmp_path)
    assert read(tmp_path, COUNTS | {"data.positive_label": 1}).label.sum() == FRAME.label.sum()
