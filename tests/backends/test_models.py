"""Each framework against the formulas, and against the other."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import expit

from ranking import Config, ModelConfig
from ranking.core.checkpoint.initial import initial_rows, initialize
from ranking.data.loading.to_keras import packed_dataset
from ranking.data.loading.to_torch import to_tensors
from ranking.keras_backend.learner import KerasLearner
from ranking.torch_backend.learner import TorchLearner
from tests.support import logs, oracle
from tests.support.runs import (
    SMALL_MODEL,
    assert_same_weights,
    history,
    job_of,
    saved_tensors,
    train,
)

FRAMEWORKS = ["torch", "keras"]
SMALL = SMALL_MODEL | {
    "features.num_dense": 3,
    "features.num_sparse": 4,
    "features.vocab_sizes": [50, 3, 200, 1],
    "features.multi_hot_sizes": [1, 2, 7, 1],
    "model.embedding_init_scale": 0.5,
    "model.cross_rank": 3,
}
MODELS = {
    "dlrm": {"model.name": "dlrm", "model.pooling": "sum"},
    "dcn_v2, low rank, parallel": {},
    "dcn_v2, low rank, stacked": {"model.structure": "stacked", "model.pooling": "sum"},
    "dcn_v2, full rank, parallel": {"model.cross_rank": None, "model.cross_layers": 3},
    "dcn_v2, full rank, stacked": {"model.cross_rank": None, "model.structure": "stacked"},
    "dlrm, no dense features": {"model.name": "dlrm", "features.num_dense": 0},
    "dcn_v2, no hidden layers": {"model.bottom_mlp": [], "model.top_mlp": []},
    "dcn_v2, a width for each table": {
        "model.embedding_dim": [4, 2, 7, 2],
        "model.structure": "stacked",
        "model.concat_dense": True,
    },
    "dcn_v2, batch norm, tokens": {
        "model.batch_norm": True,
        "model.dropout": 0.5,
        "features.dense_as": "tokens",
    },
    "deepfm": {"model.name": "deepfm"},
    "wide_deep": {"model.name": "wide_deep"},
    "deepfm, tokens": {"model.name": "deepfm", "features.dense_as": "tokens"},
    "finalmlp": {"model.name": "finalmlp", "model.second_mlp": [9, 12], "model.gate_mlp": [5]},
}


def learner_of(framework, job):
    if framework == "torch":
        learner = TorchLearner(job.config, job.features, torch.device("cpu"))
    else:
        learner = KerasLearner(job.config, job.features)
    initialize(learner.state(), job.config)
    return learner


def tensors_of(learner):
    return {name: t.read(0, t.shape[0]).copy() for name, t in learner.state().items()}


def step(learner, job, batch, rows):
    if isinstance(learner, TorchLearner):
        return float(learner.step(to_tensors(batch), rows, job.rates(0)))
    learner.prepare_step(rows, job.rates(0))
    return learner.model.fit(packed_dataset(iter([batch])), verbose=0).history["loss"][0]


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("model", MODELS)
def test_logits_equal_the_formula(framework, model):
    job = job_of(SMALL | MODELS[model])
    learner, random = learner_of(framework, job), np.random.default_rng(0)
    for name, tensor in learner.state().items():
        if name.endswith((".bias", "wide.dense.weight")):
            tensor.write(0, random.normal(size=tensor.shape).astype(np.float32))
        elif ".norm." in name and ":" not in name:
            tensor.write(0, random.uniform(0.5, 2, tensor.shape).astype(np.float32))
    batch = job.train.take(np.arange(32))
    batch["ids"][:5, 1:5] = -1
    expected = oracle.logits(tensors_of(learner), batch, job.features, job.config.model)
    assert expected.std() > 0.01
    np.testing.assert_allclose(learner.predict(batch), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_weights_give_the_loss_computed_by_hand(framework, smoothing):
    job = job_of(SMALL | {"trainer.label_smoothing": smoothing})
    learner = learner_of(framework, job)
    state = learner.state()
    state["logit.weight"].write(0, np.zeros(state["logit.weight"].shape, np.float32))
    state["logit.bias"].write(0, np.log([1 / 3], dtype=np.float32))  # every prediction is 1/4
    batch = job.train.take(np.array([0, 1, 2, -1]))
    batch["label"][:3], batch["weight"][:3] = [1, 1, 0], [0, 0.5, 2]
    click, other = np.log(4), np.log(4 / 3)
    if smoothing:
        click, other = 0.9 * click + 0.1 * other, 0.1 * click + 0.9 * other
    assert step(learner, job, batch, 3) == pytest.approx((0.5 * click + 2 * other) / 3, rel=1e-6)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_padding_changes_nothing_and_other_rows_of_the_tables_are_untouched(framework):
    job, results = job_of(SMALL | {"optimizer.dense.name": "sgd", "model.batch_norm": True}), []
    for numbers in ([4, 5, 6], [4, 5, 6, *[-1] * 13]):
        learner, batch = learner_of(framework, job), job.train.take(np.array(numbers))
        before = tensors_of(learner)
        results.append((step(learner, job, batch, 3), tensors_of(learner)))
    (loss, tensors), (padded_loss, padded_tensors) = results
    assert padded_loss == pytest.approx(loss, rel=1e-6)
    for name, values in tensors.items():
        np.testing.assert_allclose(padded_tensors[name], values, rtol=1e-5, atol=1e-6, err_msg=name)
    moved = (padded_tensors["embeddings.2"] != before["embeddings.2"]).any(axis=1)
    np.testing.assert_array_equal(np.flatnonzero(moved), np.unique(batch["ids"][:3, 3:10]))


SCHEDULE = {"warmup_steps": 4, "decay_start": 8, "decay_steps": 10, "final_factor": 0.1}
AGREEING = {
    "the defaults": {},
    "dlrm's defaults": {"model.name": "dlrm"},
    "deepfm, reference kernels": SMALL
    | MODELS["deepfm"]
    | {"trainer.embedding_kernels": "reference"},
    "a width for each table": SMALL | MODELS["dcn_v2, a width for each table"],
    "wide_deep": SMALL | MODELS["wide_deep"] | {"optimizer.dense.l2": 0.01},
    "finalmlp": SMALL | MODELS["finalmlp"],
    "widths, batch norm, adam and l2": SMALL
    | MODELS["dcn_v2, a width for each table"]
    | {"model.batch_norm": True, "data.max_rows": 2440}
    | {"optimizer.embedding": {"name": "adam", "learning_rate": 0.01, "l2": 0.01}},
    "sgd, adam and schedules": SMALL
    | MODELS["dlrm"]
    | {"optimizer.embedding": {"name": "sgd", "schedule": SCHEDULE}}
    | {"trainer.embedding_kernels": "reference"}
    | {"optimizer.dense": {"name": "adam", "learning_rate": 0.01, "schedule": SCHEDULE}},
    "row-wise, reference kernels": SMALL
    | {"optimizer.embedding.name": "rowwise_adagrad", "trainer.embedding_kernels": "reference"},
    "row-wise, sgd and weights": SMALL
    | MODELS["dcn_v2, full rank, stacked"]
    | {"optimizer.embedding.name": "rowwise_adagrad", "optimizer.dense.name": "sgd"}
    | {"optimizer.embedding.initial_accumulator": 0.1, "trainer.label_smoothing": 0.1}
    | {"data.class_weights": [0.5, 2], "data.negative_sample_rate": 0.9, "trainer.epochs": 2},
}


def assert_frameworks_agree(tmp_path, settings):
    settings = settings | {"trainer.max_steps": 20, "trainer.log_every": 1}
    job, predictions, losses = job_of(settings), [], []
    batch = job.eval.take(np.arange(100))
    for framework in FRAMEWORKS:
        train(tmp_path / framework, settings | {"framework": framework})
        tensors = saved_tensors(tmp_path / framework)
        predictions.append(expit(oracle.logits(tensors, batch, job.features, job.config.model)))
        losses.append([line["loss"] for line in history(tmp_path / framework, "train")])
    assert len(losses[0]) == 20
    np.testing.assert_allclose(*losses, atol=1e-4)
    np.testing.assert_allclose(*predictions, atol=1e-4)
    assert_same_weights(tmp_path / "torch", tmp_path / "keras", tolerance=1e-3)
    start = initial_rows("logit.weight", tensors["logit.weight"].shape, 0, 1, job.config)
    assert np.abs(tensors["logit.weight"] - start).max() > 0.01
    return losses[0]


@pytest.mark.parametrize("case", AGREEING)
def test_from_one_seed_both_frameworks_follow_the_stored_loss_curve(tmp_path, case):
    sizes = {"data.max_rows": 2500, "trainer.global_batch_size": 128}
    losses = assert_frameworks_agree(tmp_path, sizes | AGREEING[case])
    stored = json.loads((Path(__file__).parent / "loss_curves.json").read_text())
    assert losses == pytest.approx(stored.get(case), abs=1e-4), [round(x, 6) for x in losses]


def test_the_frameworks_agree_on_bags_of_any_length(tmp_path):
    random, records = np.random.default_rng(0), []
    for number, row in enumerate(logs.encoded_rows(1500, num_dense=2, num_sparse=3)):
        bags = [random.integers(0, 30, random.integers(0, most)).tolist() for most in (3, 9)]
        record = logs.garden_record([*row[:3], *bags, [5] * (number == 700)], num_dense=2)
        records.append({name: values for name, values in record.items() if values or number % 2})
    path = logs.write_tfrecord(tmp_path / "ragged", records)
    data = {"data.format": "tfrecord", "data.train": path}
    settings = SMALL_MODEL | data | {"features.num_dense": 2, "features.num_sparse": 3}
    job = job_of(settings)
    numbers = [700, 3, -1, 1200]
    bags = oracle.bags_of(job.train.take(np.array(numbers)), job.features)
    for number, row in zip(numbers, bags, strict=True):
        stored = [records[number].get(f"sparse-feature-{f}", []) for f in (3, 4, 5)]
        stored[2] = stored[2] or [0]  # it never has several tokens, so it is no bag
        assert [bag.tolist() for bag in row] == (stored if number >= 0 else [[], [], []])
    assert_frameworks_agree(tmp_path, settings)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_bf16_is_close_to_fp32_but_not_equal(tmp_path, framework):
    settings = SMALL | {"data.max_rows": 1000, "framework": framework}
    fp32, bf16 = (
        train(tmp_path / precision, settings | {"trainer.precision": precision})["eval"]["log_loss"]
        for precision in ("fp32", "bf16")
    )
    assert 1e-6 < abs(fp32 - bf16) < 0.02


def test_initial_values_can_be_made_by_range_and_follow_the_seed():
    config, other = job_of({}).config, job_of({"seed": 1}).config
    whole = initial_rows("embeddings.3", (1000, 16), 0, 1000, config)
    part = initial_rows("embeddings.3", (1000, 16), 123, 456, config)
    np.testing.assert_array_equal(part, whole[123:456])
    assert whole.std() == pytest.approx(0.02 / np.sqrt(3), rel=0.02)
    assert (whole != initial_rows("embeddings.4", (1000, 16), 0, 1000, config)).all()
    assert (whole != initial_rows("embeddings.3", (1000, 16), 0, 1000, other)).all()
    glorot = initial_rows("top.0.weight", (100, 50), 0, 100, config)
    assert np.abs(glorot).max() == pytest.approx(0.2, rel=0.01)


@pytest.mark.parametrize(
    ("name", "rule", "distribution"),
    [
        ("embeddings.0", {"embedding_init": "by_rows"}, stats.uniform(-0.05, 0.1)),
        ("embeddings.0", {"embedding_init": "by_width"}, stats.truncnorm(-2, 2, scale=0.1)),
        ("embeddings.0", {"embedding_init": "normal"}, stats.norm(scale=0.02)),
        ("top.0.weight", {"dense_init": "fan_in_uniform"}, stats.uniform(-0.1, 0.2)),
        ("top.0.weight", {"dense_init": "glorot_normal"}, stats.norm(scale=(2 / 500) ** 0.5)),
        ("cross.0.up.weight", {"cross_init": "truncated_normal"}, stats.truncnorm(-2, 2, 0, 0.05)),
    ],
)
def test_initial_values_have_their_distribution(name, rule, distribution):
    values = initial_rows(name, (400, 100), 0, 400, Config(model=ModelConfig(**rule)))
    assert stats.kstest(values.ravel(), distribution.cdf).pvalue > 0.01


def test_gardens_rate_grows_with_the_batch_and_has_a_floor():
    schedule = {"warmup_steps": 8000, "decay_start": 70000, "decay_steps": 30000}
    schedule |= {"base_batch_size": 2048, "min_rate": 0.01}
    optimizer = {"name": "sgd", "learning_rate": 1.25, "schedule": schedule}
    job = job_of({"optimizer.embedding": optimizer, "trainer.global_batch_size": 16384})
    rates = [job.rates(step).embedding for step in (0, 3999, 50000, 85000, 200000)]
    assert rates == pytest.approx([0.01, 5, 10, 2.5, 0.01])


def test_the_rate_warms_up_and_then_decays():
    schedule = {"warmup_steps": 4, "decay_start": 10, "decay_steps": "auto"}
    job = job_of(
        {"optimizer.dense": {"learning_rate": 2, "schedule": schedule}, "trainer.max_steps": 20}
    )
    rates = [job.rates(step).dense for step in (0, 1, 3, 10, 15, 19, 25)]
    assert rates == pytest.approx([0.5, 1, 2, 2, 0.5, 0.02, 0])
