"""Each framework against the formulas, and against the other."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from ranking import ConfigError, ModelConfig
from ranking.core.config.declaration import declaration_of, model_names
from ranking.core.config.optimizers import OPTIMIZERS
from ranking.core.config.typed import plain
from ranking.core.features import Features
from ranking.keras_backend import models as keras_models
from ranking.torch_backend import models as torch_models
from tests.support import logs, oracle
from tests.support.learners import (
    FRAMEWORKS,
    assert_logits_equal_the_formula,
    learner_of,
    step,
    tensors_of,
)
from tests.support.runs import (
    SMALL_MODEL,
    assert_same_weights,
    history,
    job_of,
    saved_tensors,
    train,
)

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
# Any other model is tested with its defaults, and needs no line here.
NAMED = {settings.get("model.name", "dcn_v2") for settings in MODELS.values()}
OTHERS = {name: {"model.name": name} for name in model_names() if name not in NAMED}
MODELS |= OTHERS | {
    "finalmlp, gates on columns": MODELS["finalmlp"]
    | {"model.gate_columns": [2], "model.second_gate_columns": [0, 1]}
    | {"model.embedding_dim": [4, 2, 7, 2], "model.fusion_init_scale": 0.3},
    "finalmlp, no gates": MODELS["finalmlp"] | {"model.gates": False},
    "dlrm, with squares": {"model.name": "dlrm", "model.self_interaction": True},
    "lr, tokens": {"model.name": "lr", "features.dense_as": "tokens"},
    "autoint, as on Criteo": {"model.name": "autoint", "model.first_order": True}
    | {"model.scale_attention": False, "model.attention_heads": 1, "model.attention_width": 4},
    "autoint, layer norm": {"model.name": "autoint", "model.layer_norm": True},
    "masknet, no layer norm": {"model.name": "masknet", "model.layer_norm": False}
    | {"model.mask_ratio": 0.3, "model.embedding_dim": [4, 2, 7, 2]},
    "finalnet, one block": {"model.name": "finalnet", "model.batch_norm": True}
    | {"model.second_mlp": [], "model.field_gate": False},
    "gdcn, stacked": {"model.name": "gdcn", "model.structure": "stacked"},
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("model", MODELS)
def test_logits_equal_the_formula(framework, model):
    assert_logits_equal_the_formula(framework, job_of(SMALL | MODELS[model]))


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
    start = tensors_of(learner_of("torch", job))
    watched = "logit.weight" if "logit.weight" in start else "embeddings.0"
    assert np.abs(tensors[watched] - start[watched]).max() > 0.01
    return losses[0]


@pytest.mark.parametrize("case", [*AGREEING, *OTHERS])
def test_from_one_seed_both_frameworks_follow_the_stored_loss_curve(tmp_path, case):
    sizes = {"data.max_rows": 2500, "trainer.global_batch_size": 128}
    settings = AGREEING[case] if case in AGREEING else SMALL | OTHERS[case]
    losses = assert_frameworks_agree(tmp_path, sizes | settings)
    stored = json.loads((Path(__file__).parent / "loss_curves.json").read_text())
    if case in AGREEING or case in stored:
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


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_cross_layers_start_by_their_own_rule(framework):
    rules = {"model.dense_init": "fan_in_uniform", "model.cross_init": "truncated_normal"}
    start = tensors_of(learner_of(framework, job_of(SMALL | rules | {"model.cross_rank": None})))
    cut_normal = stats.truncnorm(-2, 2, 0, 0.05)
    assert stats.kstest(start["cross.0.up.weight"].ravel(), cut_normal.cdf).pvalue > 0.01
    assert not start["cross.0.up.bias"].any()
    assert 0.1 < np.abs(start["top.0.bias"]).max() < 20**-0.5


@pytest.mark.parametrize("name", model_names())
def test_a_model_reads_only_the_settings_that_it_declares_and_has_their_defaults(name):
    read = set()

    class Watched(ModelConfig):
        def __getattribute__(self, key):
            read.add(key)
            return super().__getattribute__(key)

    for build_network in (torch_models.build_network, keras_models.build_network):
        build_network(Watched(name=name), Features(2, (5, 5), (1, 1)))
    used = ModelConfig(name=name).used_settings()
    assert "name" in read & plain(ModelConfig()).keys() <= used.keys()
    assert ("embedding_dim" in read) == ("embedding_dim" in used)
    defaults = declaration_of(name).defaults
    assert {key: used[key] for key in defaults} == defaults


@pytest.mark.parametrize("kernels", ["fused", "reference"])
@pytest.mark.parametrize("part", ["embedding", "dense"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_optimizer_without_a_formula_never_runs_as_another(
    monkeypatch, framework, part, kernels
):
    job = job_of(SMALL | {"model.name": "wide_deep", "trainer.embedding_kernels": kernels})
    both = job.config.optimizer
    renamed = replace(both, **{part: replace(getattr(both, part), name="lamb")})
    job = replace(job, config=replace(job.config, optimizer=renamed))
    with pytest.raises(ConfigError, match="'lamb' is unknown to "):
        learner_of(framework, job)
    monkeypatch.setitem(OPTIMIZERS, "lamb", OPTIMIZERS["adagrad"])
    with pytest.raises(ConfigError, match=r"'lamb' is unknown to the \w+ (backend|kernels)"):
        step(learner_of(framework, job), job, job.train.take(np.arange(4)), 4)
