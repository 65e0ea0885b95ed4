"""Scans are cached in groups of files, and come to the same whatever was cached."""

import gzip
import hashlib
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from ranking.core.system.storage import Location
from ranking.data.formats.columns.roles import ColumnChoice
from ranking.data.formats.reader import ReadSettings
from ranking.data.prepared.manifest import Manifest
from ranking.data.scan import visit
from ranking.data.scan.cache import Group, group_sizes
from ranking.data.scan.statistics import Statistics
from ranking.data.scan.stored_readers import reader_from_text
from tests.support import logs
from tests.support.paths import STORED
from tests.support.runs import assert_same_batches, batches_of
from tests.support.scans import assert_same_statistics, noting_calls
from tests.support.tables import assert_rows, scan_of

SETTINGS = ReadSettings(ColumnChoice(2, 3))
ROWS = logs.raw_rows(6000, num_dense=2, num_sparse=3)
EACH = 300


def rows_of(numbers):
    return [row for number in numbers for row in ROWS[EACH * number :][:EACH]]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "logs").mkdir()
    return [logs.write_tsv(tmp_path / "logs" / f"day_{n}", rows_of([n])) for n in range(20)]


@pytest.fixture
def scanned(monkeypatch):
    return noting_calls(monkeypatch, visit, "index_file")


def check(scan, rows):
    """Against the rows in one piece, which no file and no cache has cut."""
    decoded = scan.source().read(0, scan.statistics.rows)
    assert_rows(decoded, rows, num_dense=2)
    assert_same_statistics(scan.statistics, Statistics.of(decoded))


@pytest.mark.parametrize(
    ("before", "after", "again"),
    [
        (range(20), range(20), []),
        (range(19), range(20), [19]),
        (range(0, 20, 2), range(20), range(1, 20, 2)),
        (range(16), [0, *range(15, 0, -1), 3], []),
        (range(16), range(12), range(8, 12)),
        (range(16), [0, *range(8, 16)], [0]),
    ],
    ids=["the same", "a new day", "new files between", "another order", "fewer", "a later group"],
)
def test_statistics_do_not_depend_on_what_was_cached(
    tmp_path, files, scanned, before, after, again
):
    check(scan_of([files[n] for n in before], SETTINGS, tmp_path / "cache"), rows_of(before))
    for expected in (again, []):
        scanned.clear()
        progress = []
        paths, on_file = [files[n] for n in after], lambda *counts: progress.append(counts)  # noqa: B023
        check(scan_of(paths, SETTINGS, tmp_path / "cache", on_file=on_file), rows_of(after))
        assert sorted(scanned) == sorted(files[n].name for n in expected)
        assert progress == [(done + 1, len(after)) for done in range(len(after))]


def test_a_changed_file_is_scanned_again_with_its_group(tmp_path, files, scanned):
    scan_of(files[:16], SETTINGS, tmp_path / "cache")
    logs.write_tsv(files[9], rows_of([18, 19]))
    scanned.clear()
    order = [*range(9), 18, 19, *range(10, 16)]
    check(scan_of(files[:16], SETTINGS, tmp_path / "cache"), rows_of(order))
    assert set(scanned) == {file.name for file in files[8:16]}


def test_a_file_that_is_replaced_during_its_scan_is_not_cached_as_the_old_one(tmp_path, files):
    def replace_the_last(done, total):
        if done == 1:
            shutil.copy(files[9], files[1])

    kept = shutil.copy2(files[1], tmp_path / "kept")
    scan_of(files[:2], SETTINGS, tmp_path / "cache", on_file=replace_the_last)
    assert not list((tmp_path / "cache").iterdir())
    shutil.copy2(kept, files[1])
    check(scan_of(files[:2], SETTINGS, tmp_path / "cache"), rows_of([0, 1]))


@pytest.mark.parametrize("rows", [1, 3 * EACH, 11 * EACH + 7, 10**6])
def test_the_first_rows_are_cached_too(tmp_path, files, scanned, rows):
    scan_of(files, SETTINGS, tmp_path / "cache", max_rows=rows + 1)
    for expected in (min(20, -(-rows // EACH)), 0):
        scanned.clear()
        check(scan_of(files, SETTINGS, tmp_path / "cache", max_rows=rows), ROWS[:rows])
        assert len(scanned) == expected


def test_a_cached_file_is_opened_only_by_other_code(tmp_path, files, scanned, monkeypatch):
    (tmp_path / "logs" / "part-00007").touch()
    scan_of(tmp_path / "logs", SETTINGS, tmp_path / "cache")
    opened = noting_calls(monkeypatch, visit, "open_reader")
    scanned.clear()
    for version, count in ((visit.code_version(), 1), ("later", 21), ("later", 1)):
        monkeypatch.setattr(visit, "code_version", lambda version=version: version)
        opened.clear()
        check(scan_of(tmp_path / "logs", SETTINGS, tmp_path / "cache"), ROWS)
        assert (len(opened), scanned) == (count, [])


@pytest.mark.parametrize("lost", ["*.npz", "?" * 32])
def test_a_damaged_group_or_a_missing_sidecar_is_made_again(tmp_path, files, lost):
    files[1].write_bytes(gzip.compress(files[1].read_bytes()))
    scan_of(files[:3], SETTINGS, tmp_path / "cache")
    (file,) = (tmp_path / "cache").glob(lost)
    content = file.read_bytes()
    file.unlink()
    if file.suffix:
        file.write_bytes(content[:2000] + bytes(8) + content[2008:])
    check(scan_of(files[:3], SETTINGS, tmp_path / "cache"), rows_of(range(3)))


def test_a_stored_reader_can_name_nothing_but_a_part_of_a_reader():
    here = Location.of(".")
    for name in ("os:system", "ranking.data.formats.reader:Any", "ranking.data.scan.cache:Entry"):
        with pytest.raises(ValueError, match="no part of a reader"):
            reader_from_text([name, '"true"'], here, here)


def test_the_cache_takes_less_than_20_kb_for_each_file(tmp_path):
    """Tokens that never repeat fill the sketches, as any number of rows would."""
    random = np.random.default_rng(0)
    (tmp_path / "logs").mkdir()
    for number in range(4):
        cells = np.c_[random.integers(0, 2, (6000, 14)), random.integers(0, 2**31, (6000, 26))]
        np.savetxt(tmp_path / "logs" / str(number), cells, "%x", "\t")
    scan_of(tmp_path / "logs", ReadSettings(ColumnChoice(13, 26)), tmp_path / "cache")
    assert 0 < sum(file.stat().st_size for file in (tmp_path / "cache").iterdir()) < 4 * 20_000


@pytest.mark.parametrize(
    ("folders", "size", "expected"),
    [
        ("a" * 17 + "b" * 4, 1, [6, 6, 5, 4]),
        ("abcdefghi", 1, [4, 4, 1]),
        ("aaaaa", 400 << 20, [2, 2, 1]),
        ("aaa", 14 << 30, [1, 1, 1]),
    ],
)
def test_groups_follow_folders_and_leave_large_files_alone(folders, size, expected):
    assert group_sizes([(Location(f"/{folder}/file"), size) for folder in folders]) == expected


def test_an_entry_of_version_2_spares_the_scan(tmp_path, scanned):
    prepared = shutil.copytree(STORED / "v3" / "prepared-tsv", tmp_path / "prepared")
    shard, cache = prepared / "train" / "part-00000.tsv", tmp_path / "cache"
    shard = shutil.copy(shard, tmp_path / "rows")
    settings = Manifest.find(Location.of(prepared)).read_settings()
    versions = [(os.stat(shard).st_size, os.stat(shard).st_mtime_ns)]
    key = hashlib.sha256(f"{(3, str(shard), versions, None)}{settings}".encode()).hexdigest()[:32]
    cache.mkdir()
    shutil.copy(prepared / "_scan" / "train" / "part-00000.tsv.npz", cache / f"{key}.npz")
    cached = scan_of(shard, settings, cache)
    assert scanned == []
    assert_same_statistics(cached.statistics, scan_of(shard, settings, tmp_path / "new").statistics)


def test_a_stored_group_holds_what_a_scan_finds(tmp_path):
    stored = STORED / "scans-v3"
    (file,) = (stored / "cache").iterdir()
    assert json.loads(np.load(file)["notes"].tobytes()) == {"format_version": 3}
    group, scan = Group.read(Location.of(file)), scan_of(stored / "logs", SETTINGS, tmp_path)
    first, second = (entry.index for entry in group.entries)
    whole = replace(first.statistics.then(second.statistics), sketches=group.sketches)
    assert_same_statistics(whole, Statistics.of(scan.source().read(0, 1100)))
    for then, now in zip((first, second), (file.index for file in scan.files), strict=True):
        assert (then.findings, then.profile) == (now.findings, now.profile)
        for name in ("marks", "checksums"):
            np.testing.assert_array_equal(getattr(then, name), getattr(now, name), strict=True)


def test_stored_shards_with_packed_scans_give_the_batches_of_their_rows():
    stored = STORED / "scans-v3"
    raw = {"features.num_dense": 2, "features.num_sparse": 3, "data.train": stored / "logs"}
    both = {"data.format": "tsv", "data.eval_fraction": 0}
    assert_same_batches(
        batches_of(both | {"data.train": stored / "prepared"}), batches_of(both | raw)
    )
