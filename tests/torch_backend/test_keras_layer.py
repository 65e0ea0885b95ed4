"""A Keras 3 layer as `model._target_`."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import onnxruntime
import pytest
import torch

import ranking
from ranking import ConfigError
from ranking.data.loading.to_torch import to_tensors
from ranking.export.encode import Encoder
from tests.support import logs, oracle, own_losses, scoring
from tests.support.commands import run_command
from tests.support.learners import learner_of, step, tensors_of
from tests.support.paths import ROOT, STORED
from tests.support.runs import (
    assert_same_weights,
    assert_two_workers_agree_with_one,
    job_of,
    saved_tensors,
    train,
)

SMALL = {
    "features.num_dense": 2,
    "features.num_sparse": 3,
    "features.vocab_sizes": 30,
    "model.embedding_dim": 4,
    "model.embedding_init_scale": 0.5,
    "data.max_rows": 300,
    "data.max_eval_rows": 50,
    "trainer.global_batch_size": 64,
}
LAYERS, EXAMPLE = "tests.support.keras3_layers", "examples.cross_keras3.Cross"


def settings_of(name, **arguments):
    target = {"model._target_": f"{LAYERS}.{name}"}
    return SMALL | target | {"model.arguments": arguments}


def padded_batch(job):
    """Nine real rows of unequal weights, their vectors, and their `mean`."""
    batch = job.train.take(np.r_[np.arange(9), -1, -1])
    batch["weight"][:9] = np.linspace(0.5, 2, 9)
    return batch, lambda values: (batch["weight"][:9] * values[:9]).sum() / 9


def test_penalties_batch_norm_and_constraints_give_what_numpy_does():
    job = job_of(settings_of("Penalized"))
    learner, (batch, mean) = learner_of("torch", job), padded_batch(job)
    before = tensors_of(learner)
    hidden, logit = before["network.again/0/kernel"], before["network.logit/kernel"]
    pooled = oracle.pool(before, oracle.bags_of(batch, job.features), "mean")[:9]
    both = pooled[:, :2] @ hidden
    x = both.sum(axis=1)
    logits = (np.tanh((x - x.mean(0)) / np.sqrt(x.var(0) + 1e-3)) @ logit)[:, 0]
    activity = (0.02 * np.abs(both) + 0.03 * both**2).sum(axis=(1, 2))
    expected = mean(np.logaddexp(0, logits) - batch["label"][:9] * logits + activity)
    expected += 0.1 * (hidden**2).sum() + 0.3 * np.abs(logit).sum()
    assert step(learner, job, batch, 9) == pytest.approx(expected, rel=1e-5)

    after = tensors_of(learner)
    np.testing.assert_allclose(after["network.norm/moving_mean"], 0.2 * x.mean(0), atol=1e-6)
    np.testing.assert_allclose(after["network.norm/moving_variance"], 0.8 + 0.2 * x.var(0), 1e-5)
    assert np.linalg.norm(logit) > 0.6
    assert np.linalg.norm(after["network.logit/kernel"]) == pytest.approx(0.5)


def test_ids_outputs_and_an_own_loss_give_what_numpy_does():
    job = job_of(settings_of("OwnLoss"))
    learner, (batch, mean) = learner_of("torch", job), padded_batch(job)
    pooled = oracle.pool(tensors_of(learner), oracle.bags_of(batch, job.features), "mean")
    outputs = own_losses.by_hand(pooled, batch["ids"])
    np.testing.assert_allclose(learner.predict(batch)[:9], outputs["logits"][:9], atol=1e-5)
    expected = own_losses.formula(outputs, batch["label"], mean, lambda x: np.logaddexp(0, x), 0.5)
    assert step(learner, job, batch, 9) == pytest.approx(expected, rel=1e-5)


def test_each_tensor_has_one_name_and_starts_from_the_seed_alone():
    def start(seed):
        tensors = tensors_of(learner_of("torch", job_of(settings_of("Drawing") | {"seed": seed})))
        return {n[8:]: t for n, t in tensors.items() if n.startswith("network.") and ":" not in n}

    callers = np.random.get_state()
    with ThreadPoolExecutor(1) as new_to_keras:  # whose state is the thread's
        first, again, other = new_to_keras.map(start, (1, 1, 2))
    np.testing.assert_equal(np.random.get_state(), callers)
    assert set(first) == {
        *(f"graph/{layer}/{part}" for layer in (1, 2) for part in ("kernel", "bias")),
        *(f"of_torch/module/{n}" for n in ("running_mean", "running_var", "num_batches_tracked")),
        *("top/1/kernel", "frozen/kernel", "in_training/kernel", "scale"),
    }
    np.testing.assert_equal(first, again)
    assert not np.allclose(first["graph/1/kernel"], other["graph/1/kernel"])
    assert not np.allclose(first["graph/1/kernel"], first["graph/2/kernel"])


def test_it_draws_anew_in_each_step_and_not_in_scoring():
    still = {f"optimizer.{part}.learning_rate": 1e-30 for part in ("dense", "embedding")}
    job = job_of(settings_of("Drawing") | still)
    learner, (batch, _) = learner_of("torch", job), padded_batch(job)
    masks = []
    seeded = learner.model.network._layer.noises["seeded"]
    seeded.register_forward_hook(lambda _, __, y: masks.append((y == 0).tolist()))
    assert step(learner, job, batch, 9) != pytest.approx(step(learner, job, batch, 9))
    np.testing.assert_array_equal(learner.predict(batch), learner.predict(batch))
    assert masks[0] != masks[1]
    assert [np.any(mask) for mask in masks] == [True, True, False, False]


@pytest.mark.parametrize(("name", "precision"), [("Drawing", "fp32"), ("Penalized", "bf16")])
def test_a_resume_is_exact(tmp_path, name, precision):
    settings = settings_of(name) | {"trainer.ema_decay": 0.8, "trainer.precision": precision}
    train(tmp_path / "whole", settings | {"trainer.epochs": 2})
    train(tmp_path / "halves", settings | {"trainer.epochs": 2, "trainer.max_steps": 3})
    early = saved_tensors(tmp_path / "halves")
    train(tmp_path / "halves", settings | {"trainer.epochs": 2, "resume": True})
    assert_same_weights(tmp_path / "whole", tmp_path / "halves")
    late = saved_tensors(tmp_path / "whole")
    unmoved = {name for name in late if ":" not in name and np.array_equal(early[name], late[name])}
    assert unmoved == {"network.frozen/kernel"} & late.keys() | {"embeddings.2"} | (
        {"embeddings.1"} if name == "Drawing" else set()
    )


def test_keras_follows_the_network_to_another_device():
    network = learner_of("torch", job_of(settings_of("Penalized"))).model.network.double()
    assert {variable.value.dtype for variable in network._layer.weights} == {torch.float64}


def test_keras_does_not_choose_the_device(monkeypatch):
    monkeypatch.setattr("keras.src.backend.torch.ops.core.DEFAULT_DEVICE", "cuda:99")
    job = job_of(settings_of("Penalized"))
    learner, (batch, _) = learner_of("torch", job), padded_batch(job)
    assert learner.step(to_tensors(batch), 9, job.rates(0)).isfinite()
    assert np.isfinite(learner.predict(batch)).all()


@pytest.mark.filterwarnings("ignore:the run .* names code")
@pytest.mark.slow
def test_the_example_learns_and_is_planned_scored_and_exported(tmp_path):
    source = (ROOT / "examples" / "cross_keras3.py").read_text()
    assert source.split("\n\n", 1)[1] in (ROOT / "docs" / "models.md").read_text()
    sizes = {"data.max_rows": 6400, "features.num_sparse": 4, "model.embedding_dim": 8}
    metrics = train(tmp_path / "long", sizes | {"model._target_": EXAMPLE})
    assert metrics["eval"]["auc"] > metrics["attainable"]["dense_only_auc"] + 0.02

    data, rows = logs.write_tsv(tmp_path / "log.tsv", scoring.raw(400)), scoring.raw(9, seed=1)
    run = scoring.trained(tmp_path / "run", data, {"model._target_": EXAMPLE})
    assert scoring.evaluated(run, tmp_path) == pytest.approx(scoring.stored_scores(run), abs=1e-6)

    run_command("plan", f"model._target_={EXAMPLE}", "model.embedding_dim=2", f"output={run}.json")
    counted = json.loads((tmp_path / "run.json").read_text())["dense_parameters"]
    assert counted == 2 * 65 + 2 * 66 * 65 + 66 * 32 + 33

    expected = scoring.predicted(run, logs.write_tsv(tmp_path / "new.tsv", rows), tmp_path)
    cells = [row[1:] for row in rows]
    columns = dict(zip(scoring.NAMES[1:], map(list, zip(*cells, strict=True)), strict=True))
    scoring.close(ranking.load(run).predict(columns), expected)
    scoring.close(scoring.exported(run, tmp_path / "torch")(cells), expected)
    run_command("export", f"model_dir={run}", "format=onnx", f"output={tmp_path}/onnx")
    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    scoring.close(session.run(None, Encoder(tmp_path / "onnx").encode(cells))[0], expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (settings_of("Mistaken", mistake="dense"), "add_loss a value that may depend on the rows"),
        (settings_of("Mistaken", mistake="embeddings"), "add_loss a value that may depend"),
        (settings_of("Mistaken", mistake="activity"), r"of dense\w* is not L1, L2 or L1L2"),
        (settings_of("Mistaken", mistake="rows"), r"shape \[384, 2\] for 64 rows"),
        (settings_of("WithinTorch"), "Keras layers that are not built"),
        (settings_of("WithinTorch", is_built=True), "regularizers .* would not be applied"),
        (settings_of("Functional"), "Hold it in a keras.Layer"),
        (settings_of("Penalized") | {"framework": "keras"}, "Keras 3.* Set framework=torch"),
    ],
)
def test_what_cannot_be_done_right_is_refused(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=f"^model._target_.*{message}"):
        train(tmp_path, settings)


def test_keys_that_differ_only_in_punctuation_are_two_layers():
    assert learner_of("torch", job_of(settings_of("AlikeKeys"))).dense_parameters == 2 * 5


def test_another_backend_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "tensorflow")
    with pytest.raises(ConfigError, match=r"loaded Keras with tensorflow.*KERAS_BACKEND=torch"):
        train(tmp_path, settings_of("Penalized"))


def test_a_run_with_keras_own_names_predicts_as_it_did_and_resumes(tmp_path):
    """This process has made other layers than that one had."""
    stored = shutil.copytree(STORED / "keras3-v1", tmp_path / "stored")
    run, rows, sizes = stored / "run", stored / "rows.tsv", {"features.vocab_sizes": 20}
    then = np.loadtxt(stored / "predictions.csv", skiprows=1)
    scoring.close(scoring.predicted(run, rows, tmp_path), then)

    before = saved_tensors(run)
    settings = settings_of("BuiltByHand") | sizes | {"model.embedding_dim": 2, "resume": True}
    settings |= {"data": {"format": "tsv", "train": rows}, "model.arguments": None}
    train(run, settings | {"trainer.epochs": 2, "optimizer.dense.learning_rate": 0})
    after, old = saved_tensors(run), "network._torch_params.built_by_hand/dense_10/kernel"
    assert not any("_torch_params" in name for name in after)
    np.testing.assert_array_equal(after["network.stack/10/kernel"], before[old])
    assert (after["network.stack/10/kernel:accumulator"] > before[f"{old}:accumulator"]).all()


@pytest.mark.processes
def test_a_new_process_needs_no_variable_and_no_tensorflow(tmp_path):
    code = (
        "import os, sys; from ranking import cli; assert cli.main(sys.argv[1:]) == 0;"
        "assert 'tensorflow' not in sys.modules and 'KERAS_BACKEND' not in os.environ"
    )
    words = ["train", "cluster.num_workers=0", "data.max_rows=200", f"model._target_={EXAMPLE}"]
    command = [sys.executable, "-c", code, *words, f"run_dir={tmp_path}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_two_workers_agree_with_one(ray_cluster, tmp_path):
    """Of the last batch, 3 rows are real. Each worker imports the layer before any of Keras."""
    assert "KERAS_BACKEND" not in os.environ
    settings = settings_of("Penalized") | {"data.max_rows": 4 * 64 + 3, "trainer.log_every": 1}
    settings |= {"cluster.max_replicated_rows": 10, "trainer.ema_decay": 0.8, "trainer.epochs": 2}
    settings |= {"data.collate_fn": f"{LAYERS}.unchanged"}
    assert_two_workers_agree_with_one(tmp_path, settings)
