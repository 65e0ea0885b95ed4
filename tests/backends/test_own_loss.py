"""Several outputs, `ids`, and `loss(outputs, labels, mean)`, in our models and in a user's."""

from contextlib import nullcontext

import numpy as np
import pytest
import tensorflow as tf
import torch
from scipy.special import expit
from tf_keras import layers

from ranking import ConfigError
from tests.support import logs, oracle, own_losses
from tests.support.learners import FRAMEWORKS, learner_of, step, tensors_of
from tests.support.runs import SMALL_MODEL, job_of, train

SMALL = SMALL_MODEL | {
    "features.num_dense": 2,
    "features.num_sparse": 3,
    "features.vocab_sizes": 30,
    "model.embedding_init_scale": 0.5,
    "data.max_rows": 300,
}
pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)


def cross_entropy(logits, targets):
    return np.logaddexp(0, logits) - targets * logits


def padded_batch(job):
    """Nine real rows of unequal weights, and their `mean`."""
    batch = job.train.take(np.r_[np.arange(9), -1, -1])
    batch["weight"][:9] = np.linspace(0, 2, 9)
    return batch, lambda values: (batch["weight"] * values).sum() / 9


def distilled(first, second, both, labels, mean):
    pupils = cross_entropy(first, expit(both)) + cross_entropy(second, expit(both))
    return mean(cross_entropy(both, labels) + pupils)


@pytest.mark.parametrize("name", ["finalnet", "finalnet, undistilled", "fcn", "qnn"])
def test_a_shipped_loss_equals_its_formula(framework, name):
    extra = {"model.distill": False} if "undistilled" in name else {}
    job = job_of(SMALL | {"model.name": name.partition(",")[0]} | extra)
    learner, (batch, mean) = learner_of(framework, job), padded_batch(job)
    parts = oracle.Parts(tensors_of(learner), batch, job.features, job.config.model)
    outputs = {"fcn": oracle.fcn_stacks, "qnn": lambda parts: [oracle.qnn(parts)] * 2}
    first, second = outputs.get(name, oracle.finalnet_blocks)(parts)
    both, labels = (first + second) / 2, batch["label"]
    expected = plain = mean(cross_entropy(both, labels))
    if name == "fcn":
        own = [mean(cross_entropy(logits, labels)) for logits in (first, second)]
        expected += sum(max(0, one - plain) * one for one in own)
    elif not extra:
        expected = distilled(first, second, both, labels, mean)
    assert bool(extra) != (expected > plain + 1e-3)
    assert step(learner, job, batch, 9) == pytest.approx(expected, rel=1e-5)


def test_the_teacher_gets_no_gradient_from_its_pupils(framework):
    settings = SMALL | {"model.name": "finalnet", "optimizer.dense.name": "sgd"}
    job = job_of(settings | {"optimizer.dense.learning_rate": 1})
    learner, (batch, mean) = learner_of(framework, job), padded_batch(job)
    parts = oracle.Parts(tensors_of(learner), batch, job.features, job.config.model)
    first, both = oracle.finalnet_blocks(parts)[0], expit(oracle.finalnet(parts))
    step(learner, job, batch, 9)
    gradient = mean((both - batch["label"]) / 2 + expit(first) - both)
    assert tensors_of(learner)["logit.bias"] == pytest.approx([-gradient], abs=1e-6)


def test_qnn_trains_on_the_mean_probability_of_two_unlike_passes(framework, monkeypatch):
    job, seen = job_of(SMALL | {"model.name": "qnn", "model.dropout": 0.3}), {}
    learner, (batch, mean) = learner_of(framework, job), padded_batch(job)
    kind = type(learner.model.network)

    def watched(self, outputs, *rest, loss=kind.loss):
        seen.update(
            {
                name: np.array(values.numpy() if framework == "keras" else values.tolist())
                for name, values in outputs.items()
            }
        )
        return loss(self, outputs, *rest)

    monkeypatch.setattr(
        kind, "loss", lambda self, outputs, labels, mean: watched(self, outputs, labels, mean)
    )
    loss = step(learner, job, batch, 9)
    first, second, both = seen["first"], seen["second"], seen["logits"]
    assert np.abs(first - second)[:9].min() > 0
    np.testing.assert_allclose(expit(both), (expit(first) + expit(second)) / 2, atol=1e-6)
    assert loss == pytest.approx(distilled(first, second, both, batch["label"], mean), rel=1e-5)


@pytest.mark.parametrize("bags", ["fixed", "varying"])
def test_a_users_loss_and_ids_give_what_numpy_does(tmp_path, framework, bags):
    settings = SMALL | {"model._target_": own_losses.TARGETS[framework], "framework": framework}
    if bags == "varying":
        rows = [[n % 2, 1, 2, n % 5, list(range(n % 4)), [n % 3, 9]] for n in range(50)]
        path = logs.write_tfrecord(tmp_path / "rows", [logs.garden_record(row, 2) for row in rows])
        settings |= {"data.format": "tfrecord", "data.train": path}
    job = job_of(settings | {"trainer.label_smoothing": 0.2})
    learner, (batch, mean) = learner_of(framework, job), padded_batch(job)
    by_row = oracle.bags_of(batch, job.features)
    ids = np.array([np.pad(np.hstack(row), (0, 99), constant_values=-1)[:99] for row in by_row])
    outputs = own_losses.by_hand(oracle.pool(tensors_of(learner), by_row, "mean"), ids)
    np.testing.assert_allclose(learner.predict(batch)[:9], outputs["logits"][:9], atol=1e-5)
    labels = batch["label"] * 0.8 + 0.1
    expected = own_losses.formula(outputs, labels, mean, lambda x: np.logaddexp(0, x), 0.5)
    assert step(learner, job, batch, 9) == pytest.approx(expected, rel=1e-5)


MISTAKES = {
    "two arguments": (
        r"must be loss\(outputs, labels, mean\) \(too many",
        lambda self, outputs, labels: 0,
    ),
    "no return": ("gave None; expected a tensor of one value", lambda self, o, labels, mean: None),
    "a number": ("gave a float; expected", lambda self, o, labels, mean: 0.5),
    "each row's": (
        r"gave the shape \[\w+\]; expected a tensor",
        lambda self, o, y, mean: o["logits"],
    ),
    "a square": (
        r"gave `mean` the shape \[\w+, \w+\]",
        lambda self, o, y, mean: mean(o["logits"][:, None] * y),
    ),
    "a scalar": (r"gave `mean` the shape \[\]", lambda self, o, y, mean: mean(mean(y))),
    "a constant": ("has no gradient", lambda self, o, labels, mean: mean(labels)),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_loss_gets_a_message(tmp_path, monkeypatch, framework, mistake):
    target, (message, loss) = own_losses.TARGETS[framework], MISTAKES[mistake]
    monkeypatch.setattr(f"{target}.loss", loss)
    with pytest.raises(ConfigError, match=f"^model._target_.*{message}") as caught:
        train(tmp_path, SMALL | {"model._target_": target, "framework": framework})
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (
            lambda self, dense, embeddings: {"score": dense[:, 0]},
            r"keys \['score'\]; expected `logits`",
        ),
        (lambda self, dense, embeddings: (dense[:, 0], dense), "gave a tuple"),
        (lambda self, dense, embeddings, tokens: dense[:, 0], "may take ids .*'tokens'"),
    ],
)
def test_a_wrong_forward_gets_a_message(tmp_path, monkeypatch, framework, forward, message):
    target = own_losses.TARGETS[framework]
    monkeypatch.setattr(f"{target}.{'forward' if framework == 'torch' else 'call'}", forward)
    with pytest.raises(ConfigError, match=message):
        train(tmp_path, SMALL | {"model._target_": target, "framework": framework})


def test_only_keras_passes_training(tmp_path, monkeypatch, framework):
    def forward(self, dense, embeddings, training):
        return {"logits": embeddings[:, 0, 0], "other": dense[:, 0]}

    target = own_losses.TARGETS[framework]
    monkeypatch.setattr(f"{target}.{'forward' if framework == 'torch' else 'call'}", forward)
    refused = pytest.raises(ConfigError, match="argument: 'training'")
    with refused if framework == "torch" else nullcontext():
        assert train(tmp_path, SMALL | {"model._target_": target, "framework": framework})["eval"]


class IndexesInTorch(torch.nn.Module):
    def __init__(self, num_dense, num_sparse, embedding_dim):
        super().__init__()
        self.table, self.loss = torch.nn.Embedding(30, 1), torch.nn.MSELoss()

    def forward(self, dense, embeddings, ids):
        return self.table(ids[:, 0])


class IndexesInKeras(layers.Layer):
    def __init__(self, num_dense, num_sparse, embedding_dim):
        super().__init__()
        self.table, self.loss = layers.Embedding(30, 1), tf.abs

    def call(self, dense, embeddings, ids):
        return self.table(ids[:, 0])


def test_padding_may_index_a_table_and_an_attribute_is_no_loss(tmp_path, framework):
    target = f"{__name__}.IndexesIn{framework.title()}"
    metrics = train(tmp_path, SMALL | {"model._target_": target, "framework": framework})
    assert (metrics["train"]["rows"], metrics["train"]["steps"]) == (300, 5)
