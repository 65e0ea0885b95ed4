"""Clipping, decoupled decay and the moving average, against arithmetic on checkpoints."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import log_loss

from ranking import ConfigError
from ranking.export.weights import load_weights
from ranking.scoring.run import TrainedRun
from tests.support import oracle
from tests.support.learners import FRAMEWORKS, learner_of, step, tensors_of
from tests.support.runs import (
    SMALL_MODEL,
    assert_same_weights,
    history,
    job_of,
    saved_tensors,
    train,
)
from tests.support.scoring import evaluated

SMALL = SMALL_MODEL | {
    "features.num_dense": 2,
    "features.num_sparse": 3,
    "features.vocab_sizes": [40, 3, 500],
    "features.multi_hot_sizes": [1, 2, 3],
    "model.embedding_dim": [4, 2, 4],
    "model.embedding_init_scale": 0.5,
    "model.cross_rank": 3,
    "data.max_rows": 384,
    "data.max_eval_rows": 200,
}
both_frameworks = pytest.mark.parametrize("framework", FRAMEWORKS)


def one_step(framework, both, further=None):
    """The weights before it, and what it subtracts from each."""
    job = job_of(
        SMALL | {"optimizer": {"embedding": dict(both), "dense": dict(both)}} | (further or {})
    )
    learner = learner_of(framework, job)
    before = {name: values for name, values in tensors_of(learner).items() if ":" not in name}
    step(learner, job, job.train.take(np.arange(32)), 32)
    after = tensors_of(learner)
    return before, {name: before[name] - after[name] for name in before}


@both_frameworks
@pytest.mark.parametrize("l2", [0, 0.05])
def test_clipping_scales_the_whole_gradient_with_its_penalty(framework, l2):
    sgd = {"name": "sgd", "learning_rate": 1, "l2": l2}
    gradient = one_step(framework, sgd)[1]
    squares = {name: np.square(values, dtype=float).sum() for name, values in gradient.items()}
    norm = np.sqrt(sum(squares.values()))
    assert sum(squares[f"embeddings.{n}"] for n in range(3)) > 0.002 * norm**2
    for most, factor in ((norm / 2, 0.5), (norm * 2, 1)):
        clipped = one_step(framework, sgd, {"optimizer.clip_norm": float(most)})[1]
        for name, values in gradient.items():
            np.testing.assert_allclose(clipped[name], factor * values, 1e-4, 2e-7, err_msg=name)


@both_frameworks
@pytest.mark.parametrize("name", ["adagrad", "adam"])
def test_weight_decay_shrinks_every_weight_beside_the_update(framework, name):
    plain = {"name": name, "learning_rate": 0.1}
    weights, update = one_step(framework, plain)
    decayed = one_step(framework, plain | {"weight_decay": 0.3})[1]
    for key, values in weights.items():
        np.testing.assert_allclose(
            decayed[key] - update[key], 0.03 * values, atol=1e-6, err_msg=key
        )


AVERAGED = SMALL | {
    "trainer.ema_decay": 0.7,
    "model.batch_norm": True,
    "data.test_fraction": 0.5,
    "optimizer.embedding.learning_rate": 0.3,
}


def loss_of(tensors, job, split):
    rows = split.take(np.arange(split.source.rows))
    return log_loss(
        rows["label"], expit(oracle.logits(tensors, rows, job.features, job.config.model))
    )


@both_frameworks
def test_the_moving_average_is_what_is_scored_and_training_is_unchanged(tmp_path, framework):
    settings = AVERAGED | {"framework": framework, "trainer.eval_every": 2}
    if framework == "keras":  # which it takes for an average anyway
        settings["trainer.embedding_kernels"] = "reference"
    every_step = {"trainer.checkpoint_every": 1, "trainer.keep_checkpoints": 6}
    train(tmp_path / "plain", settings | every_step | {"trainer.ema_decay": None})
    metrics, job = train(tmp_path / "run", settings), job_of(settings)
    steps = [saved_tensors(tmp_path / "plain", number) for number in range(1, 7)]
    weights = [name for name in steps[0] if ":" not in name]

    def average(count):
        shares = 0.7 ** np.arange(count)[::-1]
        return {n: np.average([s[n] for s in steps[:count]], 0, shares) for n in weights}

    saved = saved_tensors(tmp_path / "run")
    for name, values in average(6).items():
        np.testing.assert_array_equal(saved[name], steps[-1][name], err_msg=name)
        np.testing.assert_allclose(saved[f"{name}:average"], values, atol=1e-5, err_msg=name)
    losses = [line["log_loss"] for line in history(tmp_path / "run", "eval")]
    assert losses == pytest.approx(
        [loss_of(average(n), job, job.eval) for n in (2, 4, 6)], abs=1e-5
    )
    assert abs(losses[-1] - loss_of(steps[-1], job, job.eval)) > 1e-3
    tested = loss_of(average(metrics["best_step"]), job, job.test)
    assert metrics["test"]["log_loss"] == pytest.approx(tested, abs=1e-5)

    train(tmp_path / "halves", settings | {"trainer.max_steps": 3})
    train(tmp_path / "halves", settings | {"resume": True})
    assert_same_weights(tmp_path / "run", tmp_path / "halves")


def test_scoring_exports_and_new_runs_take_the_average(tmp_path):
    settings = AVERAGED | {"trainer.eval_every": 0}
    metrics, job, saved = (
        train(tmp_path / "run", settings),
        job_of(settings),
        saved_tensors(tmp_path / "run"),
    )
    average = {name.removesuffix(":average"): saved[name] for name in saved if ":average" in name}
    assert metrics["test"]["log_loss"] == pytest.approx(loss_of(average, job, job.test), abs=1e-5)
    for framework in FRAMEWORKS:
        scores = evaluated(tmp_path / "run", tmp_path, f"framework={framework}")
        assert scores["log_loss"] == pytest.approx(loss_of(average, job, job.eval), abs=1e-5)
    learner, tables = load_weights(TrainedRun.open(str(tmp_path / "run")), "torch", "fp32")
    np.testing.assert_array_equal(tables[2].values, average["embeddings.2"])
    np.testing.assert_array_equal(tensors_of(learner)["logit.weight"], average["logit.weight"])
    still = {"optimizer.embedding.learning_rate": 0, "trainer.max_steps": 1}
    train(tmp_path / "next", settings | still | {"init_from": tmp_path / "run"})
    np.testing.assert_array_equal(
        saved_tensors(tmp_path / "next")["embeddings.2"], tables[2].values
    )
    with pytest.raises(ConfigError, match=r"trainer.ema_decay: was 0.7, is now"):
        train(tmp_path / "run", settings | {"resume": True, "trainer.ema_decay": None})


class Tied(torch.nn.Module):
    def __init__(self, num_dense, num_sparse, embedding_dim):
        super().__init__()
        self.first = self.second = torch.nn.Linear(num_dense, 1)

    def forward(self, dense, embeddings):
        return self.first(dense) + self.second(dense**2)


def test_evaluating_the_average_leaves_tied_weights_as_they_were(tmp_path):
    settings = SMALL | {"model._target_": f"{__name__}.Tied", "trainer.ema_decay": 0.9}
    for every in (0, 1):
        train(tmp_path / f"{every}", settings | {"trainer.eval_every": every})
    assert_same_weights(tmp_path / "0", tmp_path / "1")
