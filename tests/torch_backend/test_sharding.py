"""Sharded tables equal unsharded ones."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranking import cli
from ranking.core.checkpoint.placement import place_tables
from ranking.core.config.declaration import model_names
from ranking.core.features import MLPERF_BAG_SIZES, MLPERF_VOCAB_SIZES, Features
from ranking.core.system.storage import Location
from ranking.torch_backend.models import count_parameters
from ranking.training.memory import TableBudget
from tests.support import logs
from tests.support.runs import SMALL_MODEL, assert_same_weights, job_of, train
from tests.support.sharded_workers import run_jobs

BASE = SMALL_MODEL | {
    "data.max_rows": 701,  # a last batch of one row
    "data.max_eval_rows": 2100,
    "features.num_sparse": 6,
    "features.vocab_sizes": [900, 7, 60, 300, 40, 25],
    "features.multi_hot_sizes": [2, 3, 1, 9, 1, 2],
    "cluster.max_replicated_rows": 30,
    "trainer.global_batch_size": 70,
    "trainer.max_steps": 20,
    "trainer.eval_every": 12,
}
OTHER_MODELS = [name for name in model_names() if name not in ("dcn_v2", "dlrm", "finalmlp")]
SHORT = {
    "trainer.max_steps": 5,
    "trainer.global_batch_size": 3,
    "data.eval_fraction": 0,
    "features.multi_hot_sizes": [2, 1, 1, 3, 1, 1],
}
SGD = {"optimizer.embedding.name": "sgd", "optimizer.dense.name": "sgd", "optimizer.clip_norm": 1}
LAZY = {"optimizer.embedding.name": "lazy_adam", "optimizer.embedding.learning_rate": 0.01}
BF16 = BASE | {"trainer.precision": "bf16"} | SGD | {"optimizer.clip_norm": None}
# `sharded_workers` goes by the last three names.
ONLY_ON_THREE = {
    "bf16": BF16,
    "bf16, clipped": BF16 | {"optimizer.clip_norm": 0.05},
    "graphed": BASE | SHORT | LAZY,
    "graphed but for one worker": BASE | SHORT | LAZY,
    "eager": BASE | SHORT | LAZY,
}
FILES = {"features.num_dense": 1, "features.num_sparse": 3, "features.multi_hot_sizes": None}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("rows"), np.random.default_rng(0)

    def records(count, table):
        bags = (
            [random.integers(0, table, size).tolist() for size in (n % 5, n % 2)]
            for n in range(count)
        )
        return [
            logs.garden_record([n % 2, n % 7, *row, [3] * (n == 99)], 1)
            for n, row in enumerate(bags)
        ]

    ragged = FILES | {
        "data.format": "tfrecord",
        "data.train": logs.write_tfrecord(folder / "train", records(701, 200)),
        "data.eval": logs.write_tfrecord(folder / "eval", records(90, 260)),  # some beyond
        "features.vocab_sizes": [200, 200, 50],
    }
    two_rows = logs.write_tsv(
        folder / "two", [["0", "1", "5", "6", "7"], ["1", "2", "50", "6", "20"]]
    )
    one_hot = FILES | {"data.format": "tsv", "data.train": two_rows, "data.eval": two_rows}
    variations = {
        "adagrad, mean": {},
        "row-wise, sum, dlrm": {
            "optimizer.embedding.name": "rowwise_adagrad",
            "model.pooling": "sum",
            "model.name": "dlrm",
        },
        "sgd, adam, reference kernels": {
            "optimizer.embedding.name": "sgd",
            "optimizer.dense.name": "adam",
            "trainer.embedding_kernels": "reference",
        },
        "widths, batch norm, adam and l2": {
            "model.embedding_dim": [4, 2, 7, 2, 4, 3],
            "model.batch_norm": True,
            "data.max_rows": 711,
            "optimizer.embedding": {"name": "adam", "l2": 0.01},
        },
        "a user's model": {"model._target_": "examples.attention_torch.Attention"},
        "a user's loss and ids": {"model._target_": "tests.support.own_losses.InTorch"},
        "clipped, averaged": {"optimizer.clip_norm": 0.05, "trainer.ema_decay": 0.8},
        "clipped sgd with l2 and decay": {
            "optimizer.clip_norm": 0.05,
            "optimizer.embedding": {"name": "sgd", "l2": 0.01, "weight_decay": 0.01},
        },
        "lazy adam": LAZY | {"model.embedding_dim": [4, 2, 7, 2, 4, 3]},
        # Its rows of no weight have ids, and a gradient of exactly 0.
        "lazy adam, replicated, clipped": LAZY
        | {"cluster.max_replicated_rows": 300, "optimizer.clip_norm": 0.05}
        | {"data.class_weights": [0, 1]},
        "gates on columns": {"model.name": "finalmlp", "model.gate_columns": [0, 1]},
        **{name: {"model.name": name} | SGD for name in OTHER_MODELS},
        # At the default rate it is unstable: one ReLU that a rounding turns moves every weight.
        "masknet": {"model.name": "masknet", "optimizer.dense.learning_rate": 0.02} | SGD,
        "all replicated": {"cluster.max_replicated_rows": 900},
        "none replicated": {"cluster.max_replicated_rows": 0},
        "workers without a shard": {
            "features.vocab_sizes": 1,
            "features.num_sparse": 1,
            "features.multi_hot_sizes": 1,
            "cluster.max_replicated_rows": 0,
            "trainer.embedding_kernels": "reference",
        },
        "bags of any length": ragged,
        "a shared table": {"features.shared_table_rows": 200},
        "a shared table on each": {"features.shared_table_rows": 30},
        "a shared table, any bags": ragged | {"features.shared_table_rows": 200},
        "fewer rows than workers": one_hot | {"features.vocab_sizes": 99},
        "fixed bags, then any": ragged | {"data.train": two_rows, "data.format": "auto"},
    }
    return {name: BASE | settings for name, settings in variations.items()}


def job_in(run_dir, settings, workers):
    job = job_of(settings | {"cluster.num_workers": workers})
    return replace(job, run_dir=Location.of(run_dir))


@pytest.fixture(scope="module")
def runs(cases, tmp_path_factory):
    """Each case on three workers, and the folder that holds their runs."""
    folder, pair = tmp_path_factory.mktemp("three"), tmp_path_factory.mktemp("two")
    first_half = BASE | {"trainer.max_steps": 9}
    run_jobs([job_in(folder / name, first_half, 2) for name in ("2 then 3", "2 then 1")], 2, pair)
    settings = cases | {"2 then 3": BASE, "full-disk": BASE | {"trainer.checkpoint_every": 4}}
    settings |= ONLY_ON_THREE
    jobs = [job_in(folder / name, case, 3) for name, case in settings.items()]
    return dict(zip(settings, run_jobs(jobs, 3, folder), strict=True)), folder


@pytest.mark.parametrize("case", range(20 + len(OTHER_MODELS)))
@pytest.mark.processes
def test_three_workers_equal_one(tmp_path, cases, runs, case):
    (seen, folder), name = runs, list(cases)[case]
    expected = train(tmp_path, cases[name])
    assert [rank["error"] for rank in seen[name]] == [None] * 3
    assert_same_weights(tmp_path, folder / name, tolerance=1e-4)
    assert seen[name][0]["events"][-1]["eval"] == pytest.approx(expected["eval"], abs=1e-4)


@pytest.mark.processes
@pytest.mark.parametrize(
    "name",
    ["adagrad, mean", "clipped, averaged", "bf16", "bf16, clipped", "a shared table", "lazy adam"],
)
def test_each_holds_only_its_share_and_sends_what_the_plan_says(cases, runs, name):
    seen, job = runs[0][name], job_of((cases | ONLY_ON_THREE)[name] | {"cluster.num_workers": 3})
    budget = TableBudget(job.config, job.features)
    assert [rank["held"] for rank in seen] == budget.rows()
    assert sum(budget.rows()) == (200 if job.features.is_shared else 1300 + 3 * 32)
    shares = [len(job.order.slots_of(job.order.lanes_of(rank, 3))) for rank in range(3)]
    planned = budget.bytes_sent(shares, count_parameters(job.config.model, job.features))
    assert [sum(rank["collectives"]) for rank in seen] == planned


@pytest.mark.parametrize(
    ("name", "count"), [("none replicated", 4), ("bags of any length", 5), ("all replicated", 1)]
)
@pytest.mark.processes
def test_a_step_takes_a_fixed_few_collectives(runs, name, count):
    assert [len(rank["collectives"]) for rank in runs[0][name]] == [count] * 3


@pytest.mark.processes
@pytest.mark.parametrize("name", ["bf16", "bf16, clipped"])
def test_three_workers_that_send_bf16_stay_near_one(tmp_path, runs, name):
    seen, folder = runs
    expected = train(tmp_path, ONLY_ON_THREE[name])["eval"]
    assert_same_weights(tmp_path, folder / name, tolerance=0.01)
    assert seen[name][0]["events"][-1]["eval"] == pytest.approx(expected, abs=0.01)


@pytest.mark.processes
def test_graphs_between_the_collectives_equal_eager_steps_even_if_one_worker_has_none(runs):
    seen, folder = runs
    for name, failing in (("graphed", []), ("graphed but for one worker", [1])):
        assert_same_weights(folder / "eager", folder / name)
        said = [str(rank["events"]) for rank in seen[name]]
        assert [rank for rank in range(3) if "cannot be captured" in said[rank]] == failing
        replays = [0 if rank in failing else 3 * 9 for rank in range(3)]
        assert [len(rank["replays"]) for rank in seen[name]] == replays


@pytest.mark.processes
def test_a_run_saved_on_two_workers_resumes_on_three_or_on_one_in_keras(tmp_path, runs):
    seen, folder = runs
    train(tmp_path, BASE)
    first = seen["2 then 3"][0]["events"][0]
    assert (first["event"], first["step"], first["is_final"]) == ("Started", 9, False)
    assert_same_weights(tmp_path, folder / "2 then 3", tolerance=1e-4)
    (folder / "2 then 1" / "config.yaml").touch()
    train(folder / "2 then 1", BASE | {"framework": "keras", "resume": True})
    assert_same_weights(tmp_path, folder / "2 then 1", tolerance=1e-4)


@pytest.mark.processes
def test_one_workers_full_disk_ends_all_and_leaves_the_previous_checkpoint(runs):
    seen, folder = runs
    (error,) = {rank["error"] for rank in seen["full-disk"]}
    assert "No space left on device.\nThe checkpoint of step 4 is intact" in error
    assert os.listdir(folder / "full-disk" / "checkpoints") == ["step-000000004"]


@given(
    st.lists(st.tuples(st.integers(1, 10**8), st.integers(1, 100)), min_size=1, max_size=30),
    st.integers(1, 64),
    st.sampled_from([0, 10_000]),
)
def test_every_row_has_one_owner(tables, workers, limit):
    sizes, bags = zip(*tables, strict=True)
    placement = place_tables(Features(0, sizes, bags), workers, limit)
    for feature, size in enumerate(sizes):
        shards = [s for own in placement.shards for s in own if s.feature == feature]
        if feature in placement.replicated:
            assert not shards
            assert size <= limit or workers == 1
        else:
            assert [0, *(s.stop for s in shards)] == [*(s.start for s in shards), size]
            assert all(shard.rows for shard in shards)


MLPERF = (
    f"features.vocab_sizes={list(MLPERF_VOCAB_SIZES)}".replace(" ", "")
    + " features.multi_hot_expansion=mlperf model.embedding_dim=128 model.bottom_mlp=[512,256]"
    " model.top_mlp=[1024,1024,512,256] model.cross_layers=3 model.cross_rank=512"
    " model.structure=stacked trainer.global_batch_size=65536 cluster.worker_memory_gib=80"
)


def plan(tmp_path, overrides):
    words = [f"output={tmp_path / 'plan.json'}", f"data.cache_dir={tmp_path / 'cache'}"]
    assert cli.main(["plan", *words, *overrides.split()]) == 0
    assert os.listdir(tmp_path) == ["plan.json"]
    return json.loads((tmp_path / "plan.json").read_text())


@pytest.mark.parametrize("workers", [4, 8, 64])
def test_mlperfs_model_is_counted_and_balanced(tmp_path, workers):
    facts = plan(tmp_path, f"{MLPERF} cluster.num_workers={workers}")
    assert (facts["parameters"], facts["dense_parameters"]) == (26_151_671_809, 16_044_545)
    assert facts["fits"]
    memory = [worker["memory_bytes"] for worker in facts["workers"]]
    assert 2 * 4 * facts["parameters"] < sum(memory)
    assert max(memory) < 1.02 * np.mean(memory)
    lookups = [worker["lookups_per_row"] for worker in facts["workers"]]
    assert sum(lookups) == pytest.approx(sum(MLPERF_BAG_SIZES))
    assert max(lookups) < 1.1 * np.mean(lookups)
    assert {table["placement"] for table in facts["tables"]} == {"replicated", "whole", "split"}


@pytest.mark.parametrize(
    ("overrides", "arithmetic"),
    [
        ("cluster.num_workers=1", "194.73 GiB on a worker (204,184,588 rows × (128 weights + 128"),
        ("cluster.num_workers=8 framework=keras", "GiB with framework=torch (sharded over"),
    ],
)
def test_what_will_not_fit_is_planned_but_not_trained(tmp_path, capsys, overrides, arithmetic):
    assert plan(tmp_path, f"{MLPERF} {overrides}")["fits"] is False
    assert arithmetic in capsys.readouterr().out
    words = f"{MLPERF} {overrides} run_dir={tmp_path / 'run'} data.cache_dir={tmp_path / 'cache'}"
    assert cli.main(["train", *words.split()]) == 2
    assert arithmetic in capsys.readouterr().err
    assert os.listdir(tmp_path) == ["plan.json"]
