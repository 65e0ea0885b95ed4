"""A Delta table gives its current rows, and other table formats are refused."""

import json
import sys

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from ranking.core.errors import ConfigError, DataError
from tests.support.archives import files_under, write_archive
from tests.support.runs import source_of
from tests.support.tables import write_parquet

DAYS = ["a b:%41", "c"]


def rows(first, count=20):
    ids = list(range(first, first + count))
    return pa.table({"label": [i % 2 for i in ids], "C1": ids, "day": DAYS * (count // 2)})


def ids_in(path):
    source = source_of(path, {"features.num_dense": 0, "features.num_sparse": 1}, "auto")
    return sorted(source.read(0, source.rows).tokens.tolist())


@pytest.fixture
def table(tmp_path):
    """Of the ids 100 to 119, after it had others."""
    folder = tmp_path / "lake" / "clicks"
    write_deltalake(folder, rows(0), partition_by=["day"])
    write_deltalake(folder, rows(100), mode="overwrite")
    return folder


def commit(table, *actions):
    (table / f"_delta_log/{2:020d}.json").write_text("\n".join(map(json.dumps, actions)))


def logged(table, kind, version):
    lines = (table / f"_delta_log/{version:020d}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


def protocol(*features):
    names = {"readerFeatures": features, "writerFeatures": features}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **names}}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("clicks", range(100, 120)),
        ("", range(100, 120)),
        ("clicks/**/*.parquet", range(100, 120)),
        ("clicks/day=c", range(101, 120, 2)),
        ("cl*/day=a*/part-*", range(100, 120, 2)),
    ],
)
def test_removed_files_are_never_read(table, pattern, expected):
    DeltaTable(table).create_checkpoint()
    assert ids_in(table.parent / pattern) == list(expected)


def test_from_a_checkpoint_on_and_in_an_archive(table, tmp_path):
    DeltaTable(table).create_checkpoint()
    (table / f"_delta_log/{0:020d}.json").unlink()
    DeltaTable(table).delete("C1 >= 104")
    assert ids_in(table) == [100, 101, 102, 103]
    assert ids_in(write_archive(tmp_path / "zip", files_under(table.parent))) == ids_in(table)
    DeltaTable(table).delete("day = 'c'")
    with pytest.raises(ConfigError, match="the current version of its Delta table has no file"):
        ids_in(table / "day=c")


def test_deletion_vectors_are_refused_where_there_are_some(table):
    commit(table, protocol("deletionVectors"))
    assert ids_in(table) == list(range(100, 120))
    add = logged(table, "add", 1)
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 4}
    vector |= {"sizeInBytes": 40, "cardinality": 6}
    removal = {"remove": {"path": add["path"], "dataChange": True}}
    commit(table, protocol("deletionVectors"), removal, {"add": add | {"deletionVector": vector}})
    with pytest.raises(DataError, match=f"{table} is a Delta table with deletion vectors"):
        ids_in(table)


def test_other_features_that_change_the_rows_are_named(table, tmp_path):
    add = logged(table, "add", 1)
    for action, words in [
        ({"add": add | {"path": "s3://bucket/day=c/a.parquet"}}, "shallow clone"),
        ({"add": add | {"path": "xY/a.parquet"}}, "partition values"),
        (protocol("rowShuffling"), "rowShuffling"),
    ]:
        commit(table, action)
        with pytest.raises(DataError, match=f"{table}.*{words}"):
            ids_in(table)
    write_deltalake(tmp_path / "b", rows(0), configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(DataError, match="a Delta table with column mapping"):
        ids_in(tmp_path / "b")


def test_a_missing_file_log_or_package(table, monkeypatch):
    for file in (table / "day=c").iterdir():
        file.unlink()
    with pytest.raises(DataError, match=f"cannot read {table}/day=c/part-"):
        ids_in(table)
    (table / f"_delta_log/{0:020d}.json").write_text("{")
    with pytest.raises(DataError, match=f"{table}: deltalake cannot read the log"):
        ids_in(table)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ConfigError, match=r"is a Delta table.*\nRun `pip install deltalake`"):
        ids_in(table)


@pytest.mark.parametrize(
    ("mark", "data", "kind"),
    [
        ("metadata/00001-9f.metadata.json", "data/day=c", "an Iceberg table"),
        (".hoodie/hoodie.properties", "2020/01", "a Hudi table"),
        ("snapshot/snapshot-1", "bucket-0", "a Paimon table"),
        ("base_0000001/_orc_acid_version", "delta_0000002_0000002_0000", "a Hive ACID table"),
        ("metadata/notes.json", "snapshot", None),
    ],
)
def test_other_table_formats_are_named(tmp_path, mark, data, kind):
    table = tmp_path / "table"
    for file in (table / mark, table / data / "part-0.parquet"):
        file.parent.mkdir(parents=True)
        write_parquet(file, rows(0))
    for path in (tmp_path, table / data, table / data / "*"):
        if kind is None:
            assert ids_in(path) == list(range(20))
            continue
        with pytest.raises(DataError, match=f"{table} is {kind}.*\nWrite its rows"):
            ids_in(path)
