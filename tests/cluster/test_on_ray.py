"""Runs on Ray Train and Ray Data equal those in process."""

import gzip
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import ray

from ranking import DataError, RankingError
from ranking.commands import train as train_command
from ranking.data.loading import ray_feed
from ranking.data.loading.ray_feed import RayFeed
from ranking.data.rows import Grain
from ranking.training.job import Worker
from tests.support import logs
from tests.support.runs import (
    SMALL_MODEL,
    assert_same_batches,
    assert_same_weights,
    assert_two_workers_agree_with_one,
    batches_of,
    history,
    job_of,
    source_of,
    train,
)

pytestmark = pytest.mark.usefixtures("ray_cluster")
ON_RAY = Worker(make_feed=RayFeed)


@pytest.mark.parametrize("format", ["tsv", "gzip", "tfrecord"])
def test_each_format_gives_the_same_shuffled_batches_as_in_process(tmp_path, monkeypatch, format):
    monkeypatch.setattr(ray_feed, "_BLOCK_BYTES", 1)  # many tasks for the one file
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


def test_keras_workers_share_a_models_own_loss_the_norm_and_the_average(tmp_path, awkward):
    settings = awkward | {
        "framework": "keras",
        "model._target_": "tests.support.own_losses.InKeras",
    }
    settings |= {"optimizer.clip_norm": 0.05, "trainer.ema_decay": 0.8, "trainer.epochs": 1}
    settings |= {"model.embedding_init_scale": 0.5, "optimizer.embedding.name": "sgd"}
    assert_two_workers_agree_with_one(tmp_path, settings)


def assert_ended_without_a_restart(capsys):
    assert "New workers" not in capsys.readouterr().out
    assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}
    folder = Path(ray._private.worker.global_worker.node.get_logs_dir_path(), "train")
    latest = max(folder.glob("ray-train-sys-controller-*"), key=lambda log: log.stat().st_mtime)
    assert "restarts.py" not in latest.read_text()  # in a traceback of the controller's own


def fail_in_the_second_worker(batch):
    if 127 in batch["row"]:
        raise ValueError("row 127 is unwelcome")
    return {}


def test_one_keras_workers_error_ends_the_run_with_its_message(tmp_path, capsys):
    settings = {"data.max_rows": 1000, "data.shuffle": False, "cluster.num_workers": 2}
    settings |= {"framework": "keras", "data.collate_fn": f"{__name__}.fail_in_the_second_worker"}
    with pytest.raises(RankingError, match="worker 1: ValueError: row 127 is unwelcome"):
        train(tmp_path, SMALL_MODEL | settings)
    assert_ended_without_a_restart(capsys)


@dataclass
class LosingItsFileOnce:
    """The first reading task gets the source whose file has gone, and all others the whole one."""

    whole: object
    gone: object
    mark: Path
    rows: int
    grain = Grain()

    def read(self, start, stop):
        if ray.get_runtime_context().get_actor_id() is None:
            with suppress(FileExistsError):
                self.mark.touch(exist_ok=False)
                return self.gone.read(start, stop)
        return self.whole.read(start, stop)


def test_the_error_of_one_torch_workers_reader_keeps_its_type(tmp_path, monkeypatch, capsys):
    path, copy = (logs.write_tsv(tmp_path / name, logs.raw_rows(99)) for name in ("a", "b.tsv"))
    gone, plan_job = source_of(copy), train_command.plan_job
    copy.unlink()

    def with_a_lost_file(*arguments):
        job = plan_job(*arguments)
        source = LosingItsFileOnce(job.train.source, gone, tmp_path / "mark", job.order.rows)
        return replace(job, train=replace(job.train, source=source))

    monkeypatch.setattr(train_command, "plan_job", with_a_lost_file)
    settings = {"data.format": "tsv", "data.train": path, "cluster.num_workers": 2}
    with pytest.raises(DataError, match=r"^cannot read .*b\.tsv any more"):
        train(tmp_path / "run", SMALL_MODEL | settings)
    assert_ended_without_a_restart(capsys)
