"""What finding and opening a data set asks of an object store."""

import os
import pickle
import zipfile
from collections import Counter

import pytest

from benchmarks.s3_server import serving
from ranking import DataError, cli
from ranking.data.scan.paths import find_files
from ranking.data.scan.snapshot import FileSnapshot
from ranking.data.scan.visit import Visit
from ranking.data.splits.splits import open_splits
from tests.support import logs
from tests.support.runs import assert_same_batches, batches_of, config_of
from tests.support.tables import day_arrays, table_of, write_day, write_parquet

FILES = 40
ROWS = logs.raw_rows(10 * FILES, num_dense=2, num_sparse=3)
COUNTS = {"features.num_dense": 2, "features.num_sparse": 3}


@pytest.fixture
def server(tmp_path):
    (tmp_path / "bucket").mkdir()
    with serving(tmp_path / "bucket", delay=0.002) as server:
        yield server


def write_parts(server, days=2):
    keys = [f"logs/day={n * days // FILES}/part-{n:05d}.parquet" for n in range(FILES)]
    for number, key in enumerate(keys):
        (server.folder / key).parent.mkdir(parents=True, exist_ok=True)
        write_parquet(server.folder / key, table_of(ROWS[10 * number :][:10], num_dense=2))
    return keys


def asked(server):
    """By method, since the last call."""
    counts = Counter(request.method for request in server.requests)
    server.reset()
    return counts


@pytest.mark.parametrize(
    ("days", "path"),
    [(2, "logs"), (FILES, "logs"), (2, "logs/day=*/*.parquet"), (2, "logs/**/part-*"), (1, None)],
)
def test_finding_files_needs_no_request_for_each(server, days, path):
    keys = write_parts(server, days)
    found = find_files(server.uri(path) if path else list(map(server.uri, keys)), "input")
    assert [file.path for file in found] == [f"bucket/{key}" for key in keys]
    assert {request.key for request in server.requests} & {*keys} == {*keys[:4]}
    assert asked(server).total() < FILES
    snapshot = pickle.loads(pickle.dumps(FileSnapshot.of(found)))
    snapshot.check_unchanged()
    assert set(asked(server).items()) <= {("LIST", 1), ("LIST", 2)}


def test_days_of_arrays_need_none_either(server):
    (server.folder / "days").mkdir()
    for day in range(30):
        write_day(server.folder / "days", day, *day_arrays(4))
    found = find_files(server.uri("days"), "input")
    assert [file.name for file in found] == [f"day_{day}_sparse.npy" for day in range(30)]
    assert len(FileSnapshot.of(found).by_file) == 90
    assert asked(server).total() < 60


def test_archives_and_checksum_lists_are_still_known_by_their_content(server):
    keys = write_parts(server, 1)
    folder = server.folder / "logs" / "day=0"
    (folder / "digests").write_text(f"{'0a' * 16}  part-00000.parquet\n")
    for number in range(6):
        with zipfile.ZipFile(folder / f"x{number}", "w") as archive:
            archive.writestr("rows", "1\t2\n")
    found = [file.path for file in find_files(server.uri("logs"), "input")]
    members = [f"logs/day=0/x{number}/rows" for number in range(6)]
    assert found == [f"bucket/{key}" for key in keys + members]


@pytest.mark.parametrize("is_cache_remote", [False, True])
def test_a_cached_scan_opens_only_the_first_file(server, tmp_path, is_cache_remote):
    keys = write_parts(server)
    cache = server.uri("cache") if is_cache_remote else tmp_path / "cache"
    settings = COUNTS | {"data.format": "parquet", "data.cache_dir": cache}
    settings["data.train"] = server.uri("logs")
    open_splits(config_of(settings))
    assert server.most_in_flight > 4
    server.reset()
    open_splits(config_of(settings))
    assert {request.key for request in server.requests} & {*keys} == {*keys[:4]}
    assert sum(request.key.startswith("cache") for request in server.requests) < FILES / 2
    local = settings | {"data.train": server.folder / "logs", "data.cache_dir": tmp_path / "other"}
    assert_same_batches(batches_of(settings), batches_of(local))


@pytest.mark.parametrize("change", ["rewritten", "deleted"])
def test_a_change_is_noticed_by_the_driver_and_by_a_worker_that_starts_later(server, change):
    keys = write_parts(server)
    settings = COUNTS | {"data.format": "parquet", "data.train": server.uri("logs")}
    splits = open_splits(config_of(settings))
    (server.folder / keys[30]).unlink()
    if change == "rewritten":
        write_parquet(server.folder / keys[30], table_of(ROWS[:30], num_dense=2))
    of_worker = FileSnapshot.of(pickle.loads(pickle.dumps(splits.files)))
    for check in (splits.check_unchanged, of_worker.check_unchanged):
        with pytest.raises(DataError, match=r"part-00030\.parquet.* has changed"):
            check()
    rows = open_splits(config_of(settings)).train_scan.statistics.rows
    assert rows == len(ROWS) + (20 if change == "rewritten" else -10)


def test_shards_are_opened_together_and_only_once(server, tmp_path):
    raw = logs.write_tsv(tmp_path / "raw", ROWS)
    words = [f"{key}={value}" for key, value in COUNTS.items()]
    words += [f"input={raw}", f"output={server.folder}/out", "shard_rows=20"]
    assert cli.main(["prepare", *words, "cluster.num_workers=0"]) == 0
    settings = {"data.format": "parquet", "data.train": server.uri("out")}
    open_splits(config_of(settings))
    assert server.most_in_flight > 4
    server.reset()
    open_splits(config_of(settings))
    scans = [f"out/_scan/train/part-{number:05d}.parquet.npz" for number in range(20)]
    assert sorted(r.key for r in server.requests if r.method == "GET") == [
        *scans,
        "out/manifest.json",
    ]
    local = settings | {"data.train": server.folder / "out"}
    assert_same_batches(batches_of(settings), batches_of(local))


def test_a_file_replaced_during_its_scan_is_not_cached_as_the_old_one(server, monkeypatch):
    file, scan = server.folder / "a.tsv", Visit.scan
    settings = {"data.format": "tsv", "data.train": server.uri("a.tsv")} | COUNTS

    def write(clicks, time):
        file.write_text("".join(f"{int(row < clicks)}\t{row}\t7\tx\ty\tz\n" for row in range(9)))
        os.utime(file, (time, time))

    write(3, 1e9)
    with monkeypatch.context() as meanwhile:
        meanwhile.setattr(Visit, "scan", lambda *given: write(6, 1.5e9) or scan(*given))
        assert open_splits(config_of(settings)).train_scan.statistics.clicks == 6
    write(3, 1e9)  # as a store with versions restores it
    assert open_splits(config_of(settings)).train_scan.statistics.clicks == 3
