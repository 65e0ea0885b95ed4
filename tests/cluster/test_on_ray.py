"""Runs on Ray Train and Ray Data equal those in process."""

import gzip
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import ray

from ranking import DataError, DivergedError, RankingError
from ranking.commands import train as train_command
from ranking.data.loading import ray_feed
from ranking.data.loading.ray_feed import RayFeed
from ranking.training.job import Worker
from tests.support import logs
from tests.support.runs import (
    SMALL_MODEL,
    assert_same_batches,
    assert_same_weights,
    batches_of,
    history,
    job_of,
    train,
)

pytestmark = pytest.mark.usefixtures("ray_cluster")
ON_RAY = Worker(make_feed=RayFeed)


@pytest.mark.parametrize("format", ["tsv", "gzip", "tfrecord"])
def test_each_format_gives_the_same_shuffled_batches_as_in_process(tmp_path, monkeypatch, format):
    monkeypatch.setattr("ranking.data.loading.steps._BLOCK_ROWS", 1)  # many tasks for the one file
    monkeypatch.setattr(ray_feed, "_BLOCKS_PER_DATASET", 3)
    rows = logs.encoded_rows(5000, num_dense=2, num_sparse=3)
    settings = {
        "data.format": "tsv",
        "data.train": logs.write_tsv(tmp_path / "tsv", rows),
        "data.lanes": 1,
        "features.num_dense": 2,
        "features.num_sparse": 3,
        "features.multi_hot_sizes": [1, 4, 2],
        "trainer.epochs": 2,
    }
    expected = batches_of(settings)
    (tmp_path / "gzip").write_bytes(gzip.compress(logs.as_text(rows).encode()))
    logs.write_tfrecord(tmp_path / "tfrecord", [logs.garden_record(row, 2) for row in rows])
    settings |= {"data.train": tmp_path / format, "data.format": format.replace("gzip", "tsv")}
    assert_same_batches(batches_of(settings, ON_RAY), expected)
    tensors = job_of(settings).train_feed(ON_RAY, 40).torch_batches()
    arrays = [{name: tensor.numpy() for name, tensor in batch.items()} for batch in tensors]
    assert_same_batches(arrays, expected[40:])


@dataclass
class NotingReads:
    source: object
    folder: Path
    rows: int

    def read(self, start, stop):
        (self.folder / str(start)).write_text(str(stop - start))
        return self.source.read(start, stop)


def test_reading_stays_a_few_blocks_ahead_of_a_slow_consumer(tmp_path):
    shape = {"features.num_dense": 0, "features.num_sparse": 1, "features.multi_hot_sizes": 1}
    job = job_of({"data.max_rows": 10**8, "data.shuffle": False, **shape})
    job = replace(
        job, train=replace(job.train, source=NotingReads(job.train.source, tmp_path, 10**8))
    )
    batches = job.train_feed(ON_RAY, 0).batches()
    assert next(batches)["dense"].shape == (8192, 0)
    counts = [-1]
    while counts[-1] != (count := len(list(tmp_path.iterdir()))) and len(counts) < 6:
        counts.append(count)
        time.sleep(2)
    batches.close()
    assert sum(int(file.read_text() or 0) for file in tmp_path.iterdir()) <= 12 * 131_072


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Bags of any length, a last batch of one row, and fewer evaluation rows than workers."""
    folder, random = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0)
    records = [
        logs.garden_record([*row[:4], random.integers(0, 30, n % 4).tolist()], num_dense=2)
        for n, row in enumerate(logs.encoded_rows(9 * 70 + 1, num_dense=2, num_sparse=1))
    ]
    held_out = [records[1] | {"label": [0]}, records[2] | {"label": [1]}]
    return SMALL_MODEL | {
        "data.format": "tfrecord",
        "data.train": logs.write_tfrecord(folder / "train", records),
        "data.eval": logs.write_tfrecord(folder / "eval", held_out),
        "features.num_dense": 2,
        "features.num_sparse": 2,
        "trainer.global_batch_size": 70,
        "trainer.epochs": 2,
        "trainer.log_every": 1,
    }


@pytest.mark.parametrize(("framework", "workers"), [("torch", 3), ("keras", 1), ("keras", 2)])
def test_workers_agree_with_a_run_in_process(tmp_path, awkward, framework, workers):
    settings, here, there = (
        awkward | {"framework": framework},
        tmp_path / "here",
        tmp_path / "there",
    )
    expected = train(here, settings)
    train(there, settings | {"trainer.max_steps": 3})
    metrics = train(there, settings | {"cluster.num_workers": workers, "resume": True})
    assert_same_weights(here, there, tolerance=0 if workers == 1 else 1e-4)
    assert metrics["eval"] == pytest.approx(expected["eval"], abs=1e-5)
    losses = [[line["loss"] for line in history(run, "train")] for run in (here, there)]
    np.testing.assert_allclose(*losses, atol=1e-5)
    assert len(losses[1]) == 20


def fail_in_the_second_worker(batch):
    if 127 in batch["row"]:
        raise ValueError("row 127 is unwelcome")
    return {}


def poison_dense_features(batch):
    return {"dense": batch["dense"] * np.nan}


@pytest.mark.parametrize(
    ("framework", "workers", "function", "error", "message"),
    [
        ("torch", 2, "fail_in_the_second_worker", RankingError, "1: ValueError: row 127 is unw"),
        ("keras", 2, "fail_in_the_second_worker", RankingError, "1: ValueError: row 127 is unw"),
        ("torch", 1, "poison_dense_features", DivergedError, "the loss is nan at step 1"),
    ],
)
def test_a_workers_failure_ends_the_run_with_its_message(
    tmp_path, capsys, framework, workers, function, error, message
):
    settings = {"data.max_rows": 1000, "data.shuffle": False, "cluster.num_workers": workers}
    settings |= {"framework": framework, "data.collate_fn": f"{__name__}.{function}"}
    with pytest.raises(error, match=message):
        train(tmp_path, SMALL_MODEL | settings)
    assert "New workers" not in capsys.readouterr().out
    assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}


def test_a_readers_failure_keeps_its_type(tmp_path, monkeypatch):
    path, run = logs.write_tsv(tmp_path / "a.tsv", logs.raw_rows(99)), train_command._run
    monkeypatch.setattr(train_command, "_run", lambda *args: path.unlink() or run(*args))
    with pytest.raises(DataError, match=r"^cannot read .*a\.tsv any more"):
        train(
            tmp_path / "run", {"data.format": "tsv", "data.train": path, "cluster.num_workers": 1}
        )
