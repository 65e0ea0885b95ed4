"""TorchRec as the engine gives what the default engine gives."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml

from ranking import cli
from ranking.core.errors import ConfigError
from ranking.core.features import MLPERF_BAG_SIZES, MLPERF_VOCAB_SIZES, Features
from ranking.core.system.machine import gpu_count
from ranking.core.system.storage import Location
from ranking.torch_backend.learner import TorchLearner
from ranking.training import torchrec_install
from ranking.training.memory import GIB
from tests.support import logs
from tests.support.runs import SMALL_MODEL, config_of, job_of, saved_tensors, train
from tests.support.sharded_workers import run_jobs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="TorchRec runs only on Linux")

TORCHREC = {"trainer.embedding_kernels": "torchrec"}
BASE = SMALL_MODEL | {
    "data.max_rows": 701,  # a last batch of one row
    "data.max_eval_rows": 300,
    "data.lanes": 5,  # so that two workers have 42 and 28 rows
    "features.num_sparse": 6,
    "features.vocab_sizes": [900, 7, 60, 300, 40, 3],
    "features.multi_hot_sizes": [2, 3, 1, 9, 1, 2],
    "trainer.global_batch_size": 70,
    "trainer.max_steps": 14,
    "trainer.eval_every": 8,
}
HALF = {"trainer.max_steps": 6}
ROWWISE = {"optimizer.embedding.name": "rowwise_adagrad"}
SGD = {"optimizer.embedding.name": "sgd", "optimizer.dense.name": "sgd"}
BF16 = BASE | SGD | {"trainer.precision": "bf16"}
VARIATIONS = {
    "adagrad, mean": {},
    "sgd on a schedule, sum, dlrm": SGD
    | {"model.name": "dlrm", "model.pooling": "sum"}
    | {"optimizer.embedding.schedule": {"warmup_steps": 4, "decay_start": 6, "decay_steps": 9}},
    "a first-order column, a large epsilon": {
        "model.name": "deepfm",
        "optimizer.embedding": {"epsilon": 0.01, "initial_accumulator": 1e-4},
    },
    "row-wise, mixed widths": ROWWISE | {"model.embedding_dim": [4, 2, 7, 1, 8, 3]},
    "one shared table, row-wise": ROWWISE
    | {"features.vocab_sizes": "auto", "features.shared_table_rows": 101, "model.name": "fm"},
    "a worker without a table": {
        "features.vocab_sizes": 3,
        "features.num_sparse": 1,
        "features.multi_hot_sizes": 2,
    },
}
NAMES = [*VARIATIONS, "bags of any length", "fewer rows than workers"]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("rows"), np.random.default_rng(0)

    def records(count, table):
        for n in range(count):
            bags = [random.integers(0, table, size).tolist() for size in (n % 5, n % 2)]
            yield logs.garden_record([n % 2, n % 7, *bags, [3] * (n == 99)], 1)

    files = {"features.num_dense": 1, "features.num_sparse": 3, "features.multi_hot_sizes": None}
    files |= {"features.vocab_sizes": [200, 200, 50]}
    ragged = {
        "data.format": "tfrecord",
        "data.train": logs.write_tfrecord(folder / "train", list(records(701, 200))),
        "data.eval": logs.write_tfrecord(folder / "eval", list(records(90, 260))),  # some beyond
    }
    rows = logs.write_tsv(folder / "two", [["0", "1", "5", "6", "7"], ["1", "2", "50", "6", "20"]])
    of_files = {
        "bags of any length": files | ragged,
        "fewer rows than workers": files
        | {"data.format": "tsv", "data.train": rows, "data.eval": rows},
    }
    return {name: BASE | settings for name, settings in (VARIATIONS | of_files).items()}


@pytest.fixture(scope="module")
def expected(cases, tmp_path_factory):
    """Each case's folder and evaluation, with the default engine."""
    folder = tmp_path_factory.mktemp("default")
    return {name: (folder / name, train(folder / name, cases[name])["eval"]) for name in cases}


def assert_same_tensors(left_dir, right_dir, tolerance=1e-4):
    """The optimizers' state too, which is far smaller than the weights."""
    left, right = saved_tensors(left_dir), saved_tensors(right_dir)
    assert left.keys() == right.keys()
    for name, values in left.items():
        limit = tolerance * (10 * values.max() if ":" in name else 1)
        np.testing.assert_allclose(right[name], values, rtol=0, atol=limit, err_msg=name)


@pytest.mark.parametrize("name", NAMES)
def test_one_worker_equals_the_default_engine(tmp_path, cases, expected, name):
    folder, metrics = expected[name]
    assert train(tmp_path, cases[name] | TORCHREC)["eval"] == pytest.approx(metrics, abs=1e-4)
    assert_same_tensors(folder, tmp_path)
    assert not torch.distributed.is_initialized()


@pytest.fixture(scope="module")
def on_two(cases, tmp_path_factory):
    """What each of two workers saw of each run, and the folder of the runs."""
    folder = tmp_path_factory.mktemp("two")
    train(folder / "from the default engine", BASE | HALF)
    settings = cases | {
        "from the default engine": BASE,
        "to the default engine": BASE | HALF,
        "bf16": BF16,
        "no room": BASE | {"cluster.worker_memory_gib": 1e-6},
    }
    jobs = [
        replace(
            job_of(case | TORCHREC | {"cluster.num_workers": 2}), run_dir=Location.of(folder / n)
        )
        for n, case in settings.items()
    ]
    return dict(zip(settings, run_jobs(jobs, 2, folder), strict=True)), folder


@pytest.mark.processes
@pytest.mark.parametrize("name", NAMES)
def test_two_workers_equal_the_default_engine(expected, on_two, name):
    (seen, runs), (folder, metrics) = on_two, expected[name]
    assert [rank["error"] for rank in seen[name]] == [None, None]
    assert seen[name][0]["events"][-1]["eval"] == pytest.approx(metrics, abs=1e-4)
    assert_same_tensors(folder, runs / name)


@pytest.mark.processes
def test_each_row_is_held_by_one_of_two_workers(on_two):
    held = {name: [rank["held"] for rank in ranks] for name, ranks in on_two[0].items()}
    assert sum(held["adagrad, mean"]) == 1310 and min(held["adagrad, mean"]) > 0
    assert held["one shared table, row-wise"] == [51, 50]
    assert sorted(held["a worker without a table"]) == [0, 3]


@pytest.mark.processes
def test_a_resume_changes_the_engine_and_the_workers_either_way(expected, on_two):
    (seen, runs), (unbroken, _) = on_two, expected["adagrad, mean"]
    assert seen["from the default engine"][0]["events"][0]["step"] == 6
    assert_same_tensors(unbroken, runs / "from the default engine")
    (runs / "to the default engine" / "config.yaml").touch()
    train(runs / "to the default engine", BASE | {"resume": True})
    assert_same_tensors(unbroken, runs / "to the default engine")


@pytest.mark.processes
def test_two_workers_that_send_bf16_stay_near_the_default_engine(tmp_path, on_two):
    train(tmp_path, BF16)
    assert_same_tensors(tmp_path, on_two[1] / "bf16", tolerance=0.01)


@pytest.mark.processes
def test_both_workers_hear_that_the_planner_found_no_room(on_two):
    (error,) = {rank["error"] for rank in on_two[0]["no room"]}
    assert "finds no room for the embeddings" in error


def pretend_cache(patch):
    """As on a GPU: steps use rows that reach the table only by a flush, until they are purged."""
    from torchrec.distributed.batched_embedding_kernel import BatchedFusedEmbeddingBag as Kernel

    tables, is_cached, forward = {}, {}, Kernel.forward

    def table_of(kernel):
        cache = kernel.emb_module.split_embedding_weights()
        return tables.setdefault(kernel, [values.clone() for values in cache])

    def look_up(kernel, *arguments):
        if not is_cached.get(kernel):
            torch._foreach_copy_(kernel.emb_module.split_embedding_weights(), table_of(kernel))
        is_cached[kernel] = True
        return forward(kernel, *arguments)

    def flush(kernel):
        if is_cached.get(kernel):
            torch._foreach_copy_(table_of(kernel), kernel.emb_module.split_embedding_weights())

    patch.setattr(Kernel, "split_embedding_weights", table_of)
    patch.setattr(Kernel, "forward", look_up)
    patch.setattr(Kernel, "flush", flush)
    patch.setattr(Kernel, "purge", lambda kernel: is_cached.update({kernel: False}))


def test_a_resume_is_exact_and_loads_its_best_step_even_behind_a_cache(
    tmp_path, cases, monkeypatch
):
    # It overfits at once, so the weights of an early step are loaded at the end, and scored.
    settings = cases["row-wise, mixed widths"] | TORCHREC | {"trainer.patience": 50}
    settings |= {"trainer.eval_every": 2, "optimizer.embedding.learning_rate": 1.0}
    unbroken = train(tmp_path / "unbroken", settings)
    assert unbroken["checkpoint_step"] < 14
    pretend_cache(monkeypatch)
    train(tmp_path / "resumed", settings | HALF)
    assert train(tmp_path / "resumed", settings | {"resume": True})["eval"] == unbroken["eval"]
    assert_same_tensors(tmp_path / "unbroken", tmp_path / "resumed", tolerance=0)


@pytest.mark.skipif(not gpu_count(), reason="this machine has no GPU")
def test_a_table_behind_a_real_cache_equals_the_default_engine_on_the_cpu(tmp_path, capsys):
    settings = BASE | {"features.vocab_sizes": [400_000, 7, 60, 300, 40, 3]}
    train(tmp_path / "cpu", settings)
    settings |= TORCHREC | {"trainer.precision": "fp32"}
    settings |= {"cluster.use_gpu": True, "cluster.worker_memory_gib": 0.01}
    train(tmp_path / "gpu", settings | HALF)
    train(tmp_path / "gpu", settings | {"resume": True})
    assert "keeps 1 of 6 tables in host memory" in "".join(capsys.readouterr())
    assert_same_tensors(tmp_path / "cpu", tmp_path / "gpu", tolerance=1e-3)


def learner_of(settings):
    job = job_of(settings)
    return TorchLearner(job.config, job.features, torch.device("cpu"))


def test_it_leaves_a_callers_own_process_group_alone():
    torch.distributed.init_process_group("fake", rank=1, world_size=2)
    try:
        with pytest.raises(ConfigError, match=r"Set cluster\.num_workers=1"):
            learner_of(BASE | TORCHREC)
    finally:
        torch.distributed.destroy_process_group()


def plan_for_gpus(indexes, gpu_gib, host_gib):
    """Of MLPerf's tables: 97 GiB, and as much again for Adagrad."""
    from ranking.torch_backend.embeddings.torchrec_plan import Hardware, plan_tables

    config = config_of({"model.embedding_dim": 128, "trainer.global_batch_size": 65536})
    devices = tuple(torch.device("cuda", index) for index in indexes)
    hardware = Hardware(devices, len(devices), gpu_gib * GIB, host_gib * GIB)
    return plan_tables(config, Features(13, MLPERF_VOCAB_SIZES, MLPERF_BAG_SIZES), hardware)


def test_eight_gpus_hold_mlperfs_tables_each_on_the_device_that_it_was_given():
    indexes, held = [3, 2, 1, 0, 7, 6, 5, 4], np.zeros(8)
    for table in plan_for_gpus(indexes, 80, 128).values():
        assert table.compute_kernel == "fused"
        for shard in table.sharding_spec.shards:
            rank, (rows, width) = shard.placement.rank(), shard.shard_sizes
            assert (shard.placement.device().index, width) == (indexes[rank], 128)
            held[rank] += rows
    assert held.sum() == sum(MLPERF_VOCAB_SIZES)
    assert held.max() * 2 * 128 * 4 < 60 * GIB


def test_one_gpu_caches_the_tables_that_only_its_host_has_room_for():
    kernels = [table.compute_kernel for table in plan_for_gpus([0], 80, 512).values()]
    by_size = [kernel for _, kernel in sorted(zip(MLPERF_VOCAB_SIZES, kernels, strict=True))]
    assert set(by_size[:21]) == {"fused"} and "fused_uvm_caching" in by_size[21:]
    with pytest.raises(ConfigError, match=r"80\.00 GiB on its GPU and 64\.00 GiB of host"):
        plan_for_gpus([0], 80, 64)


@pytest.mark.parametrize(
    "override",
    [
        "framework=keras",
        "optimizer.embedding.name=adam",
        "optimizer.embedding.name=lazy_adam",
        "optimizer.embedding.l2=0.1",
        "optimizer.embedding.weight_decay=0.1",
        "optimizer.clip_norm=1.0",
        "trainer.ema_decay=0.9",
    ],
)
def test_what_it_cannot_do_is_refused_with_a_remedy_that_is_accepted(tmp_path, capsys, override):
    words = ["train", "trainer.embedding_kernels=torchrec", f"run_dir={tmp_path / 'run'}", override]
    assert cli.main(words) == 2
    said = capsys.readouterr().err
    assert f"cannot train with {override}." in said and not (tmp_path / "run").exists()
    remedy = said.partition("Add ")[2].partition(",")[0]
    key, _, value = remedy.partition("=")
    assert override.startswith(f"{key}=") and config_of(TORCHREC | {key: yaml.safe_load(value)})


def test_a_machine_without_torchrec_scores_and_exports_its_runs(tmp_path, monkeypatch):
    metrics, run = train(tmp_path / "run", BASE | TORCHREC), f"model_dir={tmp_path / 'run'}"
    monkeypatch.setattr(torchrec_install, "_version", {"torch": torch.__version__}.get)
    with pytest.raises(ConfigError, match="torchrec is not installed"):
        learner_of(BASE | TORCHREC)
    assert cli.main(["evaluate", run, "cluster.num_workers=0", f"output={tmp_path}/eval.json"]) == 0
    scored = json.loads((tmp_path / "eval.json").read_text())
    assert scored["auc"] == pytest.approx(metrics["eval"]["auc"], abs=1e-4)
    assert cli.main(["export", run, "format=torch", f"output={tmp_path}/export"]) == 0
