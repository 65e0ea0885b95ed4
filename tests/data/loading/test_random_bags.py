"""`features.multi_hot_expansion=random` draws anew in each epoch of training."""

import numpy as np
import pytest

from ranking.data.loading.ray_feed import RayFeed
from ranking.training.job import Worker
from tests.support import logs
from tests.support.commands import run_command
from tests.support.runs import assert_same_batches, batches_of, job_of

ROWS, STEPS_PER_EPOCH, TABLE, SIZES = 50, 4, 1000, (3, 1, 2)
CELLS = logs.encoded_rows(ROWS, num_dense=2, num_sparse=3, table=TABLE)
IDS = np.maximum(logs.parse_rows(CELLS, num_dense=2, encoded=True)[2], 0).tolist()
FEATURES = {
    "features.num_dense": 2,
    "features.num_sparse": 3,
    "features.vocab_sizes": TABLE,
    "features.multi_hot_sizes": list(SIZES),
    "features.multi_hot_expansion": "random",
}
RUN = {"trainer.epochs": 3, "trainer.global_batch_size": 16, "data.eval_fraction": 0}


@pytest.fixture
def settings(tmp_path):
    log = logs.write_tsv(tmp_path / "log.tsv", CELLS)
    return {"data.format": "tsv", "data.train": log, "data.eval": log} | FEATURES | RUN


def splitmix64(key, counter):
    bits = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def bags_of(row, epoch):
    ids = []
    for feature, size in enumerate(SIZES):
        key = splitmix64(0x726F77 + feature, row + epoch * ROWS)
        others = ((splitmix64(key, place) >> 32) * TABLE >> 32 for place in range(1, size))
        ids += [IDS[row][feature], *others]
    return ids


def assert_bags(batch, epoch):
    assert batch.keys() == {"label", "weight", "dense", "ids", "row"}
    expected = [bags_of(row, epoch) if row >= 0 else [-1] * 6 for row in batch["row"].tolist()]
    assert batch["ids"].tolist() == expected


def test_each_epoch_has_its_own_bags_and_evaluation_those_of_the_first(settings):
    job = job_of(settings)
    batches = list(job.train_feed(Worker(), 0).batches())
    assert len(batches) == 3 * STEPS_PER_EPOCH
    for step, batch in enumerate(batches):
        assert_bags(batch, step // STEPS_PER_EPOCH)
    (held_out,) = job.eval_feed(Worker(), job.eval).batches()
    assert_bags(held_out, 0)


def test_the_bags_depend_on_neither_the_workers_nor_a_resume(settings):
    whole = batches_of(settings)
    assert_same_batches(batches_of(settings, first_step=6), whole[6:])
    shares = zip(*(batches_of(settings, Worker(rank, 3)) for rank in range(3)), strict=True)
    joined = [
        {name: np.concatenate([s[name] for s in step]) for name in whole[0]} for step in shares
    ]
    assert_same_batches(joined, whole)


def test_ray_feeds_both_frameworks_the_same_bags(ray_cluster, settings):
    feed, expected = job_of(settings).train_feed(Worker(make_feed=RayFeed), 2), batches_of(settings)
    assert_same_batches(list(feed.batches()), expected[2:])
    tensors = [{name: t.numpy() for name, t in batch.items()} for batch in feed.torch_batches()]
    assert_same_batches(tensors, expected[2:])


@pytest.mark.parametrize("format", ["parquet", "tsv"])
def test_prepared_data_draws_as_the_raw_data_does(tmp_path, settings, format):
    keys = {"input": settings["data.train"], "output": tmp_path / "shards", "format": format}
    keys |= FEATURES | {"cluster.num_workers": 0}
    run_command("prepare", *(f"{key}={value}".replace(" ", "") for key, value in keys.items()))
    prepared = {"data.format": "auto", "data.train": tmp_path / "shards"} | RUN
    assert_same_batches(batches_of(prepared), batches_of(settings))
