"""The scan and the counting of tokens on a Ray that the caller has started."""

import gzip

import numpy as np
import pytest

from ranking import DataError
from ranking.cluster.cluster_tasks import LateConnection
from ranking.cluster.shared_ray import SharedRay
from ranking.commands.train import _open_splits
from ranking.console.terminal import open_terminal
from ranking.data.scan import visit
from ranking.data.splits.splits import open_splits
from tests.support import logs
from tests.support.runs import config_of
from tests.support.scans import assert_same_statistics, make_all_work_large, noting_calls

SETTINGS = {"data.format": "tsv", "features.num_dense": 2, "features.num_sparse": 3}
SETTINGS |= {"features.min_count": 2, "cluster.num_workers": 1}


@pytest.fixture
def days(tmp_path):
    (tmp_path / "days").mkdir()
    for number in range(3):
        text = logs.as_text(logs.raw_rows(900, number, num_dense=2, num_sparse=3))
        (tmp_path / "days" / f"day_{number}.gz").write_bytes(gzip.compress(text.encode()))
    return tmp_path / "days"


def opened(settings):
    with open_terminal() as terminal:
        return _open_splits(config_of(SETTINGS | settings), terminal, SharedRay())


def test_a_small_or_cached_scan_joins_no_cluster(days, monkeypatch):
    monkeypatch.setattr(LateConnection, "open", lambda self: pytest.fail("it joined"))
    settings = {"data.train": days, "cluster.address": "127.0.0.1:9"}
    assert opened(settings).train_scan.statistics.rows == 2700
    make_all_work_large(monkeypatch.setattr)
    assert opened(settings).train_scan.statistics.rows == 2700


@pytest.mark.parametrize("has_shared_cache", [True, False])
def test_the_results_are_those_of_the_driver(
    ray_cluster, days, tmp_path, monkeypatch, has_shared_cache
):
    settings = {"data.train": days, "data.split": "random"}
    expected = open_splits(config_of(SETTINGS | settings | {"data.cache_dir": tmp_path / "own"}))
    make_all_work_large(monkeypatch.setattr)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "default"))
    monkeypatch.setattr("ranking.data.scan.indexed_file.IndexedFile.read", None)  # here only
    scanned_here = noting_calls(monkeypatch, visit, "index_file")
    found = opened(settings | {"data.cache_dir": tmp_path / "new" if has_shared_cache else None})
    assert scanned_here == []
    assert_same_statistics(found.train_scan.statistics, expected.train_scan.statistics)
    assert found.encoding.description() == expected.encoding.description()
    np.testing.assert_array_equal(
        found.encoding.vocabulary.tokens, expected.encoding.vocabulary.tokens
    )


def test_the_error_is_that_of_the_first_bad_file(ray_cluster, days, monkeypatch):
    rows = logs.raw_rows(50, num_dense=2, num_sparse=3)
    logs.write_tsv(days / "day_1.gz", [*rows * 2000, ["7", *rows[0][1:]]])
    (days / "day_2.gz").write_bytes(b"")  # which is found sooner
    make_all_work_large(monkeypatch.setattr)
    with pytest.raises(DataError, match=r"^\S+day_1.gz, line 100001: the label is '7'") as raised:
        opened({"data.train": days})
    assert type(raised.value) is DataError


def test_other_nodes_go_on_when_all_that_were_checked_are_lost(ray_cluster, days, monkeypatch):
    from ranking.cluster.shared_files import SharedFiles

    gone, reach_nodes = [{"ray.io/node-id": f"in({'a' * 56},{'b' * 56})"}], SharedFiles.reach_nodes
    monkeypatch.setattr(
        SharedFiles, "reach_nodes", lambda *given: gone.pop() if gone else reach_nodes(*given)
    )
    make_all_work_large(monkeypatch.setattr)
    assert (
        opened({"data.train": days, "features.min_count": None}).train_scan.statistics.rows == 2700
    )
    assert not gone
