"""However a source is best read, the steps get the same rows."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from benchmarks.cases.parquet import decodings_of_the_terabyte_set
from benchmarks.s3_server import serving
from ranking import ConfigError, cli
from ranking.core.batch import join_batches
from ranking.core.checkpoint.files import Checkpoints
from ranking.core.system.storage import Location
from ranking.data.loading import order, reading
from ranking.data.loading.ray_feed import RayFeed
from ranking.data.loading.steps import Steps
from ranking.training.job import Worker
from tests.support.runs import (
    assert_same_batches,
    assert_same_weights,
    batches_of,
    job_of,
    source_of,
    train,
)
from tests.support.tables import day_arrays, write_day

ROWS, GROUP_ROWS = 220_000, 70_000
SHAPE = {"features.num_dense": 1, "features.num_sparse": 2, "features.vocab_sizes": 1000}
RUN = SHAPE | {"data.format": "auto", "trainer.global_batch_size": 3000, "data.lanes": 3}
BLOCKS = {"data.block_rows": 40_000}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """The same rows as text and as Parquet: plain, with bags of any length, and with bad rows."""
    folder, random = tmp_path_factory.mktemp("logs"), np.random.default_rng(0)
    tokens = np.array([f"{token:08x}" for token in random.integers(0, 2**32, 50_000)])
    few, many = (tokens[random.integers(0, count, ROWS)] for count in (50, 50_000))
    columns = {
        "label": random.integers(0, 2, ROWS),
        "I1": np.arange(ROWS),
        "C1": pa.array(few, mask=random.random(ROWS) < 0.1),
        "C2": many,
    }
    bags = np.where(random.random(ROWS) < 0.3, np.char.add(np.char.add(few, "|"), many), few)
    bad = np.where(random.random(ROWS) < 0.001, 7, columns["label"])
    for name, change in {"plain": {}, "bags": {"C2": bags}, "bad": {"label": bad}}.items():
        table = pa.table(columns | change)
        pq.write_table(table, folder / f"{name}.parquet", GROUP_ROWS)
        pyarrow.csv.write_csv(
            table, folder / f"{name}.csv", pa.csv.WriteOptions(quoting_style="none")
        )
    return folder


@pytest.fixture
def large(monkeypatch):
    """So that these rows count as too many to hold."""
    monkeypatch.setattr(reading, "_SMALL_BYTES", 0)


@pytest.fixture
def decoded_rows(monkeypatch):
    """As Arrow gives them, after the scan."""
    counts, batches = [], pq.ParquetFile.iter_batches

    def counting(*arguments, **options):
        for batch in batches(*arguments, **options):
            counts.append(len(batch))
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counting)
    return counts


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("plain", {"data.shuffle": False}),
        ("plain", {"data.class_weights": [1, 3]}),
        (
            "plain",
            BLOCKS | {"features.multi_hot_sizes": 2, "features.multi_hot_expansion": "random"},
        ),
        ("plain", BLOCKS | {"data.split": "random", "data.negative_sample_rate": 0.9}),
        ("bags", BLOCKS | {"data.bag_separator": "|"}),
        ("bags", {"data.shuffle": False, "data.bag_separator": "|"}),
        ("bad", BLOCKS | {"data.on_bad_rows": "skip"}),
    ],
)
def test_large_row_groups_give_the_batches_of_text(logs, request, name, settings):
    if "data.block_rows" in settings:
        request.getfixturevalue("large")
    settings = RUN | settings | {"trainer.max_steps": 100}  # into the second epoch
    text, parquet = (
        job_of(settings | {"data.train": logs / f"{name}.{e}"}) for e in ("csv", "parquet")
    )
    for worker, first_step in [(Worker(), 0), (Worker(1, 2), 37)]:
        assert_same_batches(
            *(list(j.train_feed(worker, first_step).batches()) for j in (text, parquet))
        )
    assert_same_batches(*(list(j.eval_feed(Worker(), j.eval).batches()) for j in (text, parquet)))


@pytest.mark.parametrize("settings", [{"data.shuffle": False}, BLOCKS])
def test_ray_gives_those_batches_too(logs, large, ray_cluster, settings):
    job = job_of(RUN | settings | {"data.train": logs / "plain.parquet"})
    on_ray = job.train_feed(Worker(1, 2, make_feed=RayFeed), 5).batches()
    assert_same_batches(list(on_ray), list(job.train_feed(Worker(1, 2), 5).batches()))


@pytest.mark.parametrize(
    ("settings", "passes"), [({"data.shuffle": False}, 3), ({}, 1)], ids=["stored", "shuffled"]
)
def test_a_row_group_is_decoded_once_and_never_copied(
    logs, tmp_path, decoded_rows, settings, passes
):
    settings = RUN | settings | {"data.train": logs / "plain.parquet", "data.cache_dir": tmp_path}
    job = job_of(settings | {"data.eval_fraction": 0, "trainer.epochs": 3})
    assert reading.ready_for(job.order, job.train, print) is job.train
    decoded_rows.clear()
    assert len(list(job.train_feed(Worker(), 0).batches())) == job.total_steps
    assert sum(decoded_rows) == passes * ROWS
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < ROWS


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize("in_turn", [False, True])
def test_workers_in_shares_get_each_row_once_and_decode_only_their_own_groups(
    logs, decoded_rows, workers, in_turn
):
    split = job_of(RUN | {"data.train": logs / "plain.parquet", "data.eval_fraction": 0}).train
    shares, rows = order.InShares(ROWS, 3001, 3, seed=None), []
    expected = split.take(np.arange(ROWS))
    decoded_rows.clear()
    for rank in range(workers):
        steps = Steps(split, shares, range(shares.steps_per_epoch), shares.lanes_of(rank, workers))
        own = join_batches(list(reading.ByPlaces(steps, 10_000, in_turn).blocks(map)))
        assert len(own["row"]) == shares.steps_per_epoch * steps.batch_size
        rows.append({name: column[own["weight"] > 0] for name, column in own.items()})
    assert_same_batches([join_batches(rows)], [expected])
    assert sum(decoded_rows) <= ROWS + (workers - 1) * GROUP_ROWS


def test_the_terabyte_set_is_read_in_place_in_bounded_memory():
    counted = decodings_of_the_terabyte_set(workers=8)
    assert 1 < counted.decodings < 1.2
    assert counted.stated_bytes <= counted.most_held_bytes <= 2 * counted.stated_bytes < 3 * 2**30
    assert not counted.is_copied


@pytest.mark.parametrize("settings", [{}, BLOCKS], ids=["hopping", "in blocks"])
def test_rows_too_many_to_hold_are_copied_and_train_alike(logs, tmp_path, large, settings):
    model = {"name": "lr", "embedding_dim": 1}
    settings = RUN | settings | {"model": model, "data.cache_dir": tmp_path / "cache"}
    for format in ("csv", "parquet"):
        train(tmp_path / format, settings | {"data.train": logs / f"plain.{format}"})
    assert_same_weights(tmp_path / "csv", tmp_path / "parquet")
    assert len(list((tmp_path / "cache").glob("*.parquet"))) == 1


def test_a_run_from_before_blocks_resumes_and_repeats_in_its_order(tmp_path, monkeypatch):
    run = SHAPE | {"data.max_rows": 30_000, "data.lanes": 2, "trainer.global_batch_size": 1024}
    run |= {"features.multi_hot_sizes": 1, "trainer.max_steps": 12}
    train(tmp_path / "whole", run)
    train(tmp_path / "old", run | {"trainer.max_steps": 5})
    for name in ("whole", "old"):
        checkpoint = Checkpoints(Location.of(tmp_path / name / "checkpoints")).latest()
        del checkpoint.manifest["run"]["data"]["block_rows"]
        checkpoint.amend({})

    monkeypatch.setattr(order, "_SMALL_DATA_ROWS", 1000)
    with pytest.raises(ConfigError, match=r"data\.block_rows: was 0, is now 4096"):
        train(tmp_path / "old", run | {"resume": True, "data.block_rows": 4096})
    train(tmp_path / "old", run | {"resume": True})
    assert cli.main(["train", "--from", f"{tmp_path}/whole", f"run_dir={tmp_path}/again"]) == 0
    for name in ("old", "again"):
        assert_same_weights(tmp_path / "whole", tmp_path / name)

    train(tmp_path / "new", run)
    (manifest,) = (tmp_path / "new").glob("checkpoints/*12/manifest.json")
    assert json.loads(manifest.read_text())["run"]["data"]["block_rows"] == 2**23
    with pytest.raises(AssertionError):
        assert_same_weights(tmp_path / "whole", tmp_path / "new")


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_object_store_is_asked_for_much_at_a_time(tmp_path, shuffle):
    write_day(tmp_path, 0, *day_arrays(140_000))
    settings = {"data.format": "npy", "data.eval_fraction": 0, "data.shuffle": shuffle}
    settings |= {"features.vocab_sizes": 100, "trainer.global_batch_size": 4096}
    with serving(tmp_path, delay=0.02) as server:
        job = job_of(settings | {"data.train": server.uri()})
        server.reset()
        remote = list(job.train_feed(Worker(), 0).batches())
    assert_same_batches(remote, batches_of(settings | {"data.train": tmp_path}))
    sizes = [request.bytes for request in server.requests]
    assert sum(sizes) < 1.05 * 140_000 * 160
    assert np.mean(sizes) > 2**20
    assert server.most_in_flight > 1


def test_a_task_unpacks_only_the_files_that_it_reads(tmp_path, monkeypatch):
    for number in range(20):
        (tmp_path / f"day_{number}.tsv").write_text(f"1\t{number}\taa\tbb\n0\t7\tcc\tdd\n")
    source = source_of(tmp_path, SHAPE)
    pickled, made = pickle.dumps(source), []
    monkeypatch.setattr(
        type(source.parts[0]),
        "__setstate__",
        lambda f, state: made.append(vars(f).update(state)),
        False,
    )
    assert pickle.loads(pickled).read(25, 28).dense.ravel().tolist() == [7, 13, 7]
    assert len(made) == 2
