"""What `plan` says that the machines need."""

import itertools
import json
import os
from types import SimpleNamespace

import pytest

from ranking import cli
from ranking.cluster import reading_cost
from ranking.training.job import Job
from ranking.training.save_cost import SNAPSHOT_SECONDS_PER_GIB, WRITE_SECONDS_PER_GIB
from tests.support import logs
from tests.support.runs import SMALL_MODEL, saved_tensors, train
from tests.support.tiny import TINY

MLPERF = {"experiment": "mlperf_dcn_v2", "cluster.num_workers": 8, "cluster.worker_memory_gib": 80}


@pytest.fixture(autouse=True)
def a_tenth_of_a_second_for_each_sample(monkeypatch):
    clock = SimpleNamespace(process_time=itertools.count(step=0.1).__next__)
    monkeypatch.setattr(reading_cost, "time", clock)


def needs_of(tmp_path, settings):
    words = [f"{key}={value}" for key, value in settings.items()]
    assert cli.main(["plan", *words, f"output={tmp_path / 'plan.json'}"]) == 0
    return json.loads((tmp_path / "plan.json").read_text())["needs"]


def test_mlperfs_model_has_the_records_pace_and_no_bag_tables_are_made(tmp_path, capsys):
    needs = needs_of(tmp_path, MLPERF | {"data.cache_dir": tmp_path / "cache"})
    assert os.listdir(tmp_path) == ["plan.json"]
    assert needs["rows_per_second"] == 8 * 1_730_000
    seconds = 0.1 / 65_536 + 4e-7 + 214 * 3e-9
    assert needs["read_cpu_seconds_per_row"] == pytest.approx(seconds)
    assert needs["cpu_cores"] == 36 + 8  # 13.84 million rows a second at 2.57 µs
    assert needs["checkpoint_bytes"] == 2 * 4 * 26_151_671_809
    share = needs["checkpoint_bytes"] / 8 / 2**30
    assert needs["snapshot_seconds"] == pytest.approx(share * SNAPSHOT_SECONDS_PER_GIB, rel=0.02)
    writing = needs["checkpoint_seconds"] - needs["snapshot_seconds"]
    assert writing == pytest.approx(share * WRITE_SECONDS_PER_GIB, rel=0.02)
    assert needs["write_bytes_per_second"] * writing == pytest.approx(needs["checkpoint_bytes"])
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("13,840,000 rows a second", "44 cores", "194.85 GiB"))
    assert "none for these synthetic rows" in shown


@pytest.mark.parametrize(
    ("change", "rate"),
    [
        ({"model.top_mlp": [8]}, 8 * 1_730_000),  # the lookups are still MLPerf's
        ({"model.cross_rank": 1024}, 8 * 1_730_000 * 16_044_545 / (16_044_545 + 6 * 512 * 3456)),
        ({"trainer.global_batch_size": 512}, 512_000),
    ],
)
def test_the_pace_is_that_of_the_slowest_part(tmp_path, change, rate):
    needs = needs_of(tmp_path, MLPERF | {"data.max_rows": 1000} | change)
    assert needs["rows_per_second"] == pytest.approx(rate)


@pytest.mark.parametrize(
    ("workers", "seconds_before_the_pass"),
    [
        (1, 262_144 / 1_730_000 * 2_396_545 / 16_044_545),  # the dense layers
        (8, 2 * 7 / 8 * 4 * 539_267_457 / 250e9),  # every gradient, summed round a ring
    ],
)
def test_adam_on_a_replicated_table_sets_the_pace(tmp_path, workers, seconds_before_the_pass):
    settings = {"experiment": "algoperf_dlrm_small", "cluster.num_workers": workers}
    needs = needs_of(tmp_path, settings | {"data.max_rows": 1000, "cluster.worker_memory_gib": 80})
    of_pass = 2 * 8 * 2**30 / 2.5e12  # 2 GiB of weights, with their gradient, mean and variance
    assert needs["rows_per_second"] == pytest.approx(262_144 / (seconds_before_the_pass + of_pass))


@pytest.fixture
def two_files(tmp_path):
    (tmp_path / "rows").mkdir()
    for name, count in (("a.tsv", 300), ("b.tsv", 100)):
        rows = logs.encoded_rows(count, num_dense=2, num_sparse=3)
        logs.write_tsv(tmp_path / "rows" / name, rows)
    return SMALL_MODEL | {
        "data.format": "tsv",
        "data.train": tmp_path / "rows",
        "features.num_dense": 2,
        "features.num_sparse": 3,
        "trainer.global_batch_size": 50,
    }


def test_the_disk_must_give_the_files_bytes_at_the_pace(tmp_path, two_files):
    first, second = (file.stat().st_size for file in sorted((tmp_path / "rows").iterdir()))
    whole = two_files | {"data.eval_fraction": 0}
    needs = needs_of(tmp_path, whole)
    assert needs["read_bytes_per_second"] == pytest.approx(50_000 * (first + second) / 400)
    assert needs["cpu_cores"] is None  # of so few rows
    assert needs["read_memory_bytes"] == 400 * (4 * (2 + 2 + 3) + 8)
    drawn = needs_of(tmp_path, two_files | {"data.split": "random", "data.eval_rows": 200})
    assert drawn["stored_bytes_per_row"] == pytest.approx((first + second) / 200)
    cut = needs_of(tmp_path, whole | {"data.max_rows": 310})
    assert cut["stored_bytes_per_row"] == pytest.approx(first / 300)
    assert needs_of(tmp_path, whole | {"data.max_rows": 200})["read_bytes_per_second"] is None


@pytest.mark.parametrize("optimizer", ["rowwise_adagrad", "adam"])
def test_a_checkpoint_is_as_large_as_planned(tmp_path, two_files, optimizer):
    settings = two_files | {"optimizer.embedding.name": optimizer, "trainer.ema_decay": 0.9}
    train(tmp_path / "run", settings | {"trainer.max_steps": 1})
    saved = sum(values.nbytes for values in saved_tensors(tmp_path / "run").values())
    for workers in (0, 3):
        spread = {"cluster.num_workers": workers, "cluster.max_replicated_rows": 0}
        assert needs_of(tmp_path, settings | spread)["checkpoint_bytes"] == saved


@pytest.mark.parametrize("framework", ["torch", "keras"])
def test_each_way_out_needs_what_its_own_plan_says(tmp_path, capsys, framework):
    def plan(*words):
        assert cli.main(["plan", *words, f"output={tmp_path}/plan.json"]) == 0
        return json.loads((tmp_path / "plan.json").read_text())

    words = ["features.vocab_sizes=2000000", "optimizer.embedding.name=adam"]
    words += [f"framework={framework}", "cluster.worker_memory_gib=4"]
    ways = plan(*words)["ways_out"]
    assert cli.main(["train", *words]) == 2
    said = " ".join("".join(capsys.readouterr()).split())
    for way in ways:
        assert said.count(f"{way['memory_bytes'] / 2**30:.2f} GiB with {way['overrides']} (") == 2
    *others, host = ways
    assert "torchrec" in host["overrides"]
    assert host["memory_bytes"] == 26 * 2_000_000 * 16 * 2 * 4  # with Adagrad in Adam's place
    assert plan(*words, *host["overrides"].split())["fits"]
    fits = []
    for way in others:
        facts = plan(*words, *way["overrides"].split())
        fullest = max(worker["memory_bytes"] for worker in facts["workers"])
        assert fullest == way["memory_bytes"] + 4 * 3 * facts["dense_parameters"]
        fits.append(facts["fits"])
    assert fits == [True, False, True, True]  # a shared table, lazy Adam, row-wise, more workers


def test_a_large_replicated_table_is_sharded_for_the_ways_out(tmp_path):
    words = ["experiment=algoperf_dlrm_small", "cluster.num_workers=2", f"output={tmp_path}/p.json"]
    assert cli.main(["plan", *words, "cluster.worker_memory_gib=7.5"]) == 0
    ways = json.loads((tmp_path / "p.json").read_text())["ways_out"]
    gib = {way["overrides"].split()[0]: way["memory_bytes"] / 2**30 for way in ways}
    assert gib["cluster.max_replicated_rows=10000"] == 4
    assert gib["optimizer.embedding.name=lazy_adam"] == 3


def test_a_continued_run_is_planned_by_its_own_steps_and_keeps_its_optimizer(tmp_path, monkeypatch):
    settings = TINY | {"optimizer.embedding.name": "adam", "data.max_rows": 4096}
    train(tmp_path / "first", settings)
    sampled, train_feed = [], Job.train_feed

    def noted_feed(job, worker, step):
        sampled.append(len(job.steps_to_read(step)))
        return train_feed(job, worker, step)

    monkeypatch.setattr(Job, "train_feed", noted_feed)
    words = {"continue_from": tmp_path / "first", "cluster.worker_memory_gib": 0.0002}
    assert needs_of(tmp_path, words)["training_seconds"] == pytest.approx(64 * 1e-3, rel=1e-3)
    assert sampled == [1, 64]
    facts = json.loads((tmp_path / "plan.json").read_text())
    assert facts["steps"] == 64
    assert [way["overrides"].split("=")[0] for way in facts["ways_out"]] == ["cluster.num_workers"]
