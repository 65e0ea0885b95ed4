"""The GPU's kernels and step. Without a GPU, the kernels run in Triton's interpreter."""

import os
import subprocess
import sys
from threading import get_ident
from unittest import mock

import pytest
import torch

from ranking import EmbeddingOptimizerConfig
from ranking.core.checkpoint.initial import initialize
from ranking.core.errors import DataError
from ranking.core.system.machine import gpu_count
from ranking.data.loading.to_torch import to_tensors
from ranking.torch_backend import learner as torch_learner
from ranking.torch_backend.cuda.copy_ahead import copied_ahead
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.choice import checked_triton
from ranking.torch_backend.embeddings.reference import ReferenceEngine
from ranking.torch_backend.optimizers import StepScalars
from ranking.training.job import Worker
from tests.support.runs import SMALL_MODEL, assert_same_weights, job_of, train

pytest.importorskip("triton")
from ranking.torch_backend.cuda import kernels as triton_kernels
from ranking.torch_backend.cuda import sorting
from ranking.torch_backend.embeddings import fused_cuda
from ranking.torch_backend.embeddings.fused_cuda import TritonEngine
from tests.support import pretend_gpu

DEVICE = torch.device("cuda" if gpu_count() else "cpu")
SMALL = SMALL_MODEL | {
    "features.num_sparse": 3,
    "features.vocab_sizes": [50, 3, 200],
    "trainer.global_batch_size": 16,
    "data.max_rows": 70,
    "optimizer.dense": {"name": "adam", "schedule": {"warmup_steps": 9}},
    "optimizer.embedding.schedule.warmup_steps": 9,
    "model.batch_norm": True,
}


@pytest.mark.parametrize("rule", ["sgd", "adagrad", "rowwise_adagrad", "lazy_adam"])
@pytest.mark.parametrize(
    ("width", "is_mean", "rows", "longest"),
    [(128, False, 19, 9), (5, True, 150, 3), (1, True, 1, 2), (16, False, 2, 0)],
)
def test_the_kernels_equal_the_reference(rule, width, is_mean, rows, longest):
    sizes, results = (1, 0, 3, 90), []
    for kind in (TritonEngine, ReferenceEngine):
        torch.manual_seed(rows)
        embeddings = kind(sizes, width, is_mean, EmbeddingOptimizerConfig(name=rule), DEVICE)
        tensors = [values.uniform_() for values in (embeddings.table, *embeddings.slots.values())]
        lengths = torch.randint(longest + 1, (rows, 4), dtype=torch.int32, device=DEVICE)
        limits = Bags(torch.empty(int(lengths.sum())), lengths).spread(lengths.new_tensor(sizes))
        ids = (torch.rand(len(limits), device=DEVICE) * (limits + 0.4) - 0.2).floor().int()
        pooled, rate = embeddings.pool(Bags(ids, lengths)), torch.tensor(0.3, device=DEVICE)
        embeddings.update(Bags(ids, lengths), torch.randn_like(pooled), StepScalars(rate, rate))
        results.append([pooled, *tensors])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.processes
def test_the_kernels_compile_for_an_h100(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-m", "tests.support.compile_kernels"], env=environment, check=True
    )
    compiled = {file.stem for file in tmp_path.rglob("*.cubin")}
    of_sort = {"count_digits", "move_by_digit"}
    assert compiled == {"pool", "count_ids", "locate", "sum_chunks", "update", *of_sort}


@pytest.mark.parametrize("count", [0, 1, 700])
def test_the_sort_is_stable_and_ends_where_the_device_says(monkeypatch, count):
    monkeypatch.setattr(sorting, "_MOST_PROGRAMS", 2)
    torch.manual_seed(0)
    keys, places = torch.randint(400, (900,), device=DEVICE) * 3, torch.arange(900, device=DEVICE)
    expected = keys[:count].sort(stable=True)
    found = sorting.sort_pairs(keys, places, keys.new_tensor([count]), limit=1200)
    assert [values[:count].tolist() for values in found] == [one.tolist() for one in expected]


def test_an_owner_sorts_only_its_own_ids_and_may_do_so_early(monkeypatch):
    monkeypatch.setattr(fused_cuda, "_MOST_PROGRAMS", 2)
    monkeypatch.setattr(fused_cuda, "sort_pairs", sort := mock.Mock(wraps=sorting.sort_pairs))
    ids = torch.arange(600, dtype=torch.int32, device=DEVICE) % 8 - 3  # the shard has 0 and 1
    bags, one = Bags(ids, ids.new_full((100, 1), 6)), torch.ones((), device=DEVICE)
    engine = TritonEngine((2,), 128, False, EmbeddingOptimizerConfig(name="sgd"), DEVICE)
    engine.table.zero_()
    engine.prepare_update(bags)
    engine.update(bags, one.expand(100, 1, 128).bfloat16(), StepScalars(one, one))
    assert [int(call.args[2]) for call in sort.call_args_list] == [150]
    assert engine.table.unique().tolist() == [-75]


def test_kernels_that_fail_their_check_give_way_with_a_warning(monkeypatch):
    job, said = job_of(SMALL), []
    arguments = job.config, job.features, DEVICE, said.append, torch.bfloat16
    assert checked_triton(*arguments) is TritonEngine
    assert not said
    monkeypatch.setattr(triton_kernels, "update", mock.MagicMock())
    assert checked_triton(*arguments) is ReferenceEngine
    monkeypatch.setitem(sys.modules, TritonEngine.__module__, None)
    assert checked_triton(*arguments) is ReferenceEngine
    assert ["not close" in said[0], "ModuleNotFoundError" in said[1]] == [True, True]


A_PAPERS_RECIPE = {
    "model.name": "finalnet",
    "model.batch_norm": True,
    "optimizer.embedding.weight_decay": 0.1,
    "optimizer.clip_norm": 0.1,
    "trainer.ema_decay": 0.5,
}


@pytest.mark.skipif(gpu_count() > 0, reason="the real thing is tested below")
@pytest.mark.parametrize(
    "recipe",
    [{}, A_PAPERS_RECIPE, {"optimizer.embedding.name": "lazy_adam"}],
    ids=["plain", "a paper's recipe", "lazy Adam"],
)
def test_a_replayed_step_equals_an_eager_one_and_never_waits_for_the_gpu(monkeypatch, recipe):
    job = job_of(SMALL | recipe)
    pretend_gpu.take_gpu_kernels(monkeypatch)
    eager, graphed = learner_of(job), learner_of(job)
    replays = pretend_gpu.graph_steps(graphed, monkeypatch, pytest.fail)
    torch.testing.assert_close(trained(eager, job), trained(graphed, job))
    assert len(replays) == 3 and replays[0] > 100


def learner_of(job):
    return torch_learner.TorchLearner(job.config, job.features, torch.device("cpu"))


def trained(learner, job):
    """Its losses and then its tensors."""
    initialize(learner.state(), job.config)
    batches = enumerate(job.train_feed(Worker(), 0).batches())
    losses = [learner.step(to_tensors(b), job.order.rows_in(n), job.rates(n)) for n, b in batches]
    return losses, [t.read(0, t.shape[0]) for t in learner.state().values()]


def compiled_with(backend, job, monkeypatch):
    """The learner, and the list of its warnings. Inductor itself would take a minute."""
    learner, said, compile = learner_of(job), [], torch.compile
    pretend_gpu.leave_cpu_kernels(monkeypatch)
    monkeypatch.setattr(
        torch, "compile", lambda call, options, **rest: compile(call, backend=backend, **rest)
    )
    learner.model.compile(said.append, with_network=True)
    return learner, said


@pytest.mark.parametrize("name", ["dlrm", "finalnet"])  # a CPU kernel, and a loss of its own
def test_a_model_compiles_whole_and_trains_as_without(monkeypatch, name):
    job, graphs = job_of(SMALL | {"model.name": name, "model.dropout": 0.2}), []
    learner, said = compiled_with(lambda graph, _: graphs.append(0) or graph, job, monkeypatch)
    results = trained(learner, job)
    assert (said, len(graphs)) == ([], 2)
    torch.testing.assert_close(results, trained(learner_of(job), job), rtol=1e-3, atol=1e-3)


def failing(graph, inputs):
    raise OSError("no compiler")


def doubling_the_inputs(graph, inputs):
    return lambda *inputs: graph(*(values * 2 for values in inputs))


@pytest.mark.parametrize(
    ("backend", "cause"), [(failing, "no compiler"), (doubling_the_inputs, "not those of plain")]
)
def test_a_compiler_that_fails_or_errs_is_reported_and_changes_nothing(monkeypatch, backend, cause):
    job = job_of(SMALL | {"model.dropout": 0.2})
    learner, said = compiled_with(backend, job, monkeypatch)
    torch.testing.assert_close(trained(learner, job), trained(learner_of(job), job), rtol=0, atol=0)
    assert "the network" in said[0] and "the optimizer" in said[1]
    assert [cause in text for text in said] == [True, True]


def test_torchs_own_switch_leaves_the_compiler_out_quietly(monkeypatch):
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    job = job_of(SMALL)
    learner, said = compiled_with(failing, job, monkeypatch)
    assert len(trained(learner, job)[0]) == 5 and not said


def test_batches_are_pinned_on_another_thread_and_arrive_in_order_until_an_error(monkeypatch):
    def batches():
        yield from ({"ids": torch.tensor(number)} for number in range(7))
        raise DataError("a bad row")

    threads, arrived = set(), []
    for name in ("Stream", "stream", "current_stream", "device"):
        monkeypatch.setattr(torch.cuda, name, mock.MagicMock())
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t: threads.add(get_ident()) or t)
    with pytest.raises(DataError, match="a bad row"):
        for batch in copied_ahead(batches(), torch.device("cpu")):
            arrived.append(int(batch["ids"]))
    assert arrived == list(range(7))
    assert len(threads) == 1 and get_ident() not in threads


def test_a_fall_back_of_many_workers_is_shown_once(tmp_path, monkeypatch, capsys):
    def choose_engine(config, features, device, warn, dtype):
        for text in ("no kernels here", "nor a compiler", "no kernels here"):
            warn(text)
        return ReferenceEngine

    monkeypatch.setattr(torch_learner, "choose_engine", choose_engine)
    train(tmp_path, SMALL)
    shown = "".join(capsys.readouterr())
    assert (shown.count("no kernels here"), shown.count("nor a compiler")) == (1, 1)


@pytest.mark.skipif(not gpu_count(), reason="this machine has no GPU")
def test_a_run_on_the_gpu_equals_one_on_the_cpu(tmp_path, capsys):
    settings = SMALL | {"trainer.precision": "fp32", "trainer.epochs": 4}
    train(tmp_path / "cpu", settings)
    train(tmp_path / "gpu", settings | {"cluster.use_gpu": True})
    assert "Going on " not in "".join(capsys.readouterr())
    assert_same_weights(tmp_path / "cpu", tmp_path / "gpu", tolerance=1e-3)
