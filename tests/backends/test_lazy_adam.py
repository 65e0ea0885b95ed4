"""Lazy Adam in every engine, against `torch.optim.SparseAdam`."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
import torch

from ranking import ConfigError
from ranking.core.checkpoint.initial import initialize
from ranking.core.features import Features
from ranking.core.system.machine import gpu_count
from ranking.keras_backend.embeddings.choice import choose_engine
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.fused_cpu import CpuEngine
from ranking.torch_backend.embeddings.reference import ReferenceEngine
from ranking.torch_backend.embeddings.tables import Tables
from ranking.torch_backend.optimizers import StepScalars
from ranking.training.job import Worker
from tests.support.learners import FRAMEWORKS, learner_of, step, tensors_of
from tests.support.runs import SMALL_MODEL, config_of, job_of, train

SIZES, WIDTHS, ROWS, RATE = (3, 40), (19, 4), 6, 0.1
FEATURES = Features(0, SIZES, None)
# So large an epsilon that its place matters.
LAZY = {"name": "lazy_adam", "epsilon": 0.05, "beta1": 0.8, "beta2": 0.9}
CONFIG = config_of(
    {"features.num_sparse": 2, "model.embedding_dim": WIDTHS, "optimizer.embedding": LAZY}
)


def steps():
    """Ids, lengths and gradients. The third step has no ids, and the fourth no gradient."""
    random = np.random.default_rng(0)
    for longest, scale in ((3, 1), (3, 1), (0, 1), (3, 0), (2, 1)):
        lengths = random.integers(0, longest + 1, (ROWS, 2), np.int32)
        ids = random.integers(-1, np.repeat(np.tile(SIZES, ROWS), lengths.ravel()), dtype=np.int32)
        yield ids, lengths, scale * random.normal(size=(ROWS, 2, max(WIDTHS))).astype(np.float32)


def assert_follows_sparse_adam(state, update):
    initialize(state, CONFIG)
    tables = [torch.tensor(state[f"embeddings.{f}"].read(0, n)) for f, n in enumerate(SIZES)]
    stock = torch.optim.SparseAdam([t.requires_grad_() for t in tables], RATE, (0.8, 0.9), 0.05)
    for number, (ids, lengths, grads) in enumerate(steps(), 1):
        update(ids, lengths, grads, number)
        bags = np.split(ids, lengths.cumsum()[:-1])
        for feature, table in enumerate(tables):
            own = [bag[bag >= 0] for bag in bags[feature::2]]
            sizes = np.array(list(map(len, own)))
            parts = grads[:, feature, : WIDTHS[feature]] / sizes.clip(1)[:, None].astype(np.float32)
            entries = np.concatenate(own)[None], parts.repeat(sizes, 0), table.shape
            table.grad = torch.sparse_coo_tensor(*entries, check_invariants=True)
        stock.step()
    for feature, table in enumerate(tables):
        slots = stock.state[table]
        expected = {"": table.detach(), ":mean": slots["exp_avg"], ":variance": slots["exp_avg_sq"]}
        for suffix, values in expected.items():
            found = state[f"embeddings.{feature}{suffix}"].read(0, len(table))
            np.testing.assert_allclose(found, values, 1e-5, 1e-6, err_msg=f"{feature}{suffix}")
    assert 5 < slots["exp_avg"].any(dim=1).sum() < 35


def triton_engine():
    pytest.importorskip("triton")
    from ranking.torch_backend.embeddings.fused_cuda import TritonEngine

    return TritonEngine, torch.device("cuda" if gpu_count() else "cpu")


@pytest.mark.parametrize("workers", [None, 2], ids=["its own rows", "replicated"])
@pytest.mark.parametrize("kind", [CpuEngine, ReferenceEngine, "Triton"])
def test_torchs_engines(kind, workers):
    kind, device = triton_engine() if kind == "Triton" else (kind, torch.device("cpu"))
    tables = Tables(kind, range(2), SIZES, WIDTHS, True, CONFIG.optimizer.embedding, device)

    def receive(ids, lengths, grads):
        ids, lengths, grads = (torch.tensor(part, device=device) for part in (ids, lengths, grads))
        return tables.receive(Bags(ids, lengths), grads, whole=bool(workers))

    def update(ids, lengths, grads, number):
        grads = 4 * grads  # which clipping takes back
        if workers:
            cut = lengths[:2].sum()
            of_other = [part.clone() for part in receive(ids[:cut], lengths[:2], grads[:2])]
            for own, other in zip(
                receive(ids[cut:], lengths[2:], grads[2:]), of_other, strict=True
            ):
                own += other
        else:
            receive(ids, lengths, grads)
        rate, clip = torch.tensor([RATE, 0.25], device=device)
        for engine in tables.engines:
            engine.step(StepScalars(rate, rate.new_tensor(number, dtype=torch.float64), clip))

    assert_follows_sparse_adam(tables.state(), update)


@pytest.mark.parametrize("kernels", ["fused", "reference"])
def test_kerass_engines(kernels):
    config = replace(CONFIG, trainer=replace(CONFIG.trainer, embedding_kernels=kernels))
    engine = choose_engine(config, FEATURES)
    engine.optimizer.learning_rate.assign(RATE)
    update = tf.function(engine.update, autograph=False, reduce_retracing=True)
    assert_follows_sparse_adam(engine.state(), lambda *given: update(*given[:3]))


SMALL = SMALL_MODEL | {
    "features.num_sparse": 3,
    "features.vocab_sizes": [40, 3, 500],
    "features.multi_hot_sizes": [1, 2, 3],
    "optimizer.embedding.name": "lazy_adam",
    "data.max_rows": 100,
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_padding_moves_no_row_and_a_row_of_no_weight_moves_its_own(framework):
    job = job_of(SMALL | {"optimizer.clip_norm": 0.01})
    learner = learner_of(framework, job)
    step(learner, job, job.train.take(np.arange(64)), 64)
    before, batch = tensors_of(learner), job.train.take(np.array([5, -1, -1]))
    step(learner, job, batch | {"weight": np.zeros(3, np.float32)}, 1)
    after = tensors_of(learner)
    for feature, ids in enumerate(np.split(batch["ids"][0], [1, 3])):
        for name in (f"embeddings.{feature}{slot}" for slot in ("", ":mean", ":variance")):
            moved = np.flatnonzero((after[name] != before[name]).any(axis=1))
            np.testing.assert_array_equal(moved, np.unique(ids), err_msg=name)


@pytest.mark.parametrize("key", ["l2", "weight_decay"])
def test_what_would_move_every_row_is_refused(tmp_path, key):
    with pytest.raises(ConfigError, match=f"Set optimizer.embedding.{key}=0, or .*name=adam"):
        train(tmp_path / "run", SMALL | {f"optimizer.embedding.{key}": 0.1})
    assert not (tmp_path / "run").exists()


def folded(batch):
    return {"ids": batch["ids"] % 3}


def test_a_users_function_gives_padding_no_ids():
    job = job_of(SMALL | {"data.collate_fn": f"{__name__}.folded"})
    *_, last = job.train_feed(Worker(), 0).batches()
    assert np.unique(last["ids"][last["row"] < 0]).tolist() == [-1]
    assert np.unique(last["ids"][last["row"] >= 0]).tolist() == [0, 1, 2]
