"""The GPU's kernels and step. Without a GPU, the kernels run in Triton's interpreter."""

import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ranking import EmbeddingOptimizerConfig
from ranking.core.checkpoint.initial import initialize
from ranking.core.system.machine import gpu_count
from ranking.data.loading.to_torch import to_tensors
from ranking.torch_backend import learner as torch_learner
from ranking.torch_backend.cuda.graph import GraphedStep
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.choice import checked_triton
from ranking.torch_backend.embeddings.reference import ReferenceEngine
from ranking.torch_backend.optimizers import StepScalars
from ranking.training.job import Worker
from tests.support.runs import SMALL_MODEL, assert_same_weights, job_of, train

pytest.importorskip("triton")
from ranking.torch_backend.cuda import kernels as triton_kernels
from ranking.torch_backend.embeddings.fused_cuda import TritonEngine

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


@pytest.mark.parametrize("rule", ["sgd", "adagrad", "rowwise_adagrad"])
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
    assert compiled == {"pool", "locate", "sum_chunks", "update"}


def test_kernels_that_fail_their_check_give_way_with_a_warning(monkeypatch):
    job, said = job_of(SMALL), []
    assert checked_triton(job.config, job.features, DEVICE, said.append) is TritonEngine
    assert not said
    monkeypatch.setattr(triton_kernels, "update", mock.MagicMock())
    assert checked_triton(job.config, job.features, DEVICE, said.append) is ReferenceEngine
    monkeypatch.setitem(sys.modules, TritonEngine.__module__, None)
    assert checked_triton(job.config, job.features, DEVICE, said.append) is ReferenceEngine
    assert ["not close" in said[0], "ModuleNotFoundError" in said[1]] == [True, True]


class Recording(TorchDispatchMode):
    """A CUDA graph's rules, on the CPU: it replays the same operations on the same memory.

    So whatever Python computed, or read from a tensor, stays as it was when it was recorded.
    """

    def __init__(self):
        super().__init__()
        self.calls, self.is_in_kernel = [], False

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if not self.is_in_kernel:
            waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            assert not waits & set(operation.tags), f"{operation} waits for the GPU"
            self.note(operation, arguments, options or {}, result)
        return result

    def note(self, *call):
        self.calls.append(tree_map_only(torch.Tensor, torch.Tensor.detach, call))

    def replay(self):
        for operation, arguments, options, kept in self.calls:
            results = operation(*arguments, **options)
            for old, new in zip(tree_leaves(kept), tree_leaves(results), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


A_PAPERS_RECIPE = {
    "model.name": "finalnet",
    "model.batch_norm": True,
    "optimizer.embedding.weight_decay": 0.1,
    "optimizer.clip_norm": 0.1,
    "trainer.ema_decay": 0.5,
}


@pytest.mark.skipif(gpu_count() > 0, reason="the real thing is tested below")
@pytest.mark.parametrize("recipe", [{}, A_PAPERS_RECIPE], ids=["plain", "a paper's recipe"])
def test_a_replayed_step_equals_an_eager_one_and_never_waits_for_the_gpu(monkeypatch, recipe):
    job, recording = job_of(SMALL | recipe), Recording()
    for module in ("optimizers", "layers.batch_norm"):  # which a GPU's tensors never suit
        monkeypatch.setattr(f"ranking.torch_backend.{module}.suits_kernels", lambda values: False)
    monkeypatch.setattr(torch_learner, "choose_engine", lambda *_: TritonEngine)
    eager, graphed = (
        torch_learner.TorchLearner(job.config, job.features, DEVICE) for _ in range(2)
    )
    launch = type(triton_kernels.pool).run

    def noted_launch(kernel, *arguments, **options):
        recording.is_in_kernel = True
        launch(kernel, *arguments, **options)
        recording.note(lambda *a: launch(kernel, *a, **options), arguments, {}, None)
        recording.is_in_kernel = False

    @contextmanager
    def capture(graph, **_):
        before = {name: t.read(0, t.shape[0]).copy() for name, t in graphed.state().items()}
        with mock.patch.object(type(triton_kernels.pool), "run", noted_launch), graph:
            yield
        for name, tensor in graphed.state().items():  # a capture runs nothing
            tensor.write(0, before[name])

    streams = {"Stream": mock.Mock, "current_stream": mock.Mock, "stream": nullcontext}
    for name, value in {**streams, "CUDAGraph": lambda: recording, "graph": capture}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    graphed._run_step = GraphedStep(graphed._run_step, pytest.fail)
    results = []
    for learner in (eager, graphed):
        initialize(learner.state(), job.config)
        batches = enumerate(job.train_feed(Worker(), 0).batches())
        losses = [
            learner.step(to_tensors(b), job.order.rows_in(n), job.rates(n)) for n, b in batches
        ]
        results.append([losses, [t.read(0, t.shape[0]) for t in learner.state().values()]])
    assert len(results[0][0]) == 5 and len(recording.calls) > 100
    torch.testing.assert_close(*results)


@pytest.mark.skipif(not gpu_count(), reason="this machine has no GPU")
def test_a_run_on_the_gpu_equals_one_on_the_cpu(tmp_path, capsys):
    settings = SMALL | {"trainer.precision": "fp32", "trainer.epochs": 4}
    train(tmp_path / "cpu", settings)
    train(tmp_path / "gpu", settings | {"cluster.use_gpu": True})
    assert "Going on with" not in capsys.readouterr().out
    assert_same_weights(tmp_path / "cpu", tmp_path / "gpu", tolerance=1e-3)
