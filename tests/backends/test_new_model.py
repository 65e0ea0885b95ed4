"""A model is one file for each framework, one YAML file and its formula. `toy/` has the files."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import ranking
from ranking import ConfigError, ModelConfig, RankingError, cli
from ranking.core.config import folder
from ranking.core.config.checks import checked_config
from tests.support import oracle
from tests.support.learners import (
    FRAMEWORKS,
    assert_logits_equal_the_formula,
    learner_of,
    tensors_of,
)
from tests.support.runs import assert_same_weights, job_of, saved_tensors, train

FILES = Path(__file__).parent / "toy"
SMALL = {
    "model.embedding_dim": 4,
    "model.embedding_init_scale": 0.5,
    "features.num_sparse": 4,
    "features.vocab_sizes": 50,
    "data.max_rows": 640,
    "cluster.num_workers": 0,
}
TOY = SMALL | {"model.name": "toy", "model.mixers": 3}
WORDS = [f"{key}={value}" for key, value in SMALL.items()]


def toy(parts):
    tensors = parts.tensors
    x = np.stack(parts.vectors(), axis=1) @ tensors["mix"].sum(axis=0).T
    x = (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1e-5)
    x = x * tensors["norm.weight"] + tensors["norm.bias"]
    if parts.model.setting("output") == "relu":
        x = np.maximum(x, 0)
    return parts.logit(x.reshape(len(x), -1)) + parts.first_order()


@pytest.fixture(scope="module", autouse=True)
def with_the_toys_files(tmp_path_factory):
    """As if they lay in the package."""
    root = tmp_path_factory.mktemp("package")
    for configs in (folder.config_dir(), FILES / "configs"):
        shutil.copytree(configs, root / "configs", dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folder, "_PACKAGE", root)
        patch.setattr(oracle, "toy", toy, raising=False)
        for name in FRAMEWORKS:
            models = importlib.import_module(f"ranking.{name}_backend.models")
            patch.setattr(models, "__path__", [*models.__path__, f"{FILES}/{name}_backend/models"])
        yield


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = tmp_path_factory.mktemp("toy")
    assert cli.main(["train", "model=toy", "model.mixers=3", *WORDS, f"run_dir={run}"]) == 0
    return run


def stored_model(run):
    manifest = json.loads(max(run.glob("checkpoints/*/manifest.json")).read_text())
    settings = yaml.safe_load((run / "config.yaml").read_text())["model"]
    assert manifest["run"]["model"] == settings
    return settings


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_its_logits_equal_its_formula(framework):
    assert_logits_equal_the_formula(framework, job_of(TOY | {"model.output": "linear"}))


def test_its_tensors_start_as_it_declares_in_both_frameworks():
    start, in_keras = (tensors_of(learner_of(name, job_of(TOY))) for name in FRAMEWORKS)
    np.testing.assert_equal(start, in_keras)
    assert (start["embeddings.0"].shape, start["mix"].shape) == ((50, 4 + 1), (3, 4, 4))
    assert 0.8 < np.abs(start["mix"]).max() < (6 / 8) ** 0.5
    assert start["norm.weight"].tolist() == [1] * 4
    assert 0 < start["norm.bias"].min() < start["norm.bias"].max() < 0.1


def test_it_trains_and_resumes_from_one_framework_in_the_other(run, tmp_path):
    for framework, steps in (("torch", 3), ("keras", 7), ("torch", 10)):
        train(tmp_path, TOY | {"framework": framework, "trainer.max_steps": steps, "resume": True})
    assert_same_weights(run, tmp_path, tolerance=1e-4)
    start, end = tensors_of(learner_of("torch", job_of(TOY))), saved_tensors(run)
    assert all(np.abs(end[name] - start[name]).max() > 0.01 for name in ("mix", "norm.weight"))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_resume_repeats_its_own_dropout(run, tmp_path, framework):
    settings = TOY | {"framework": framework, "model.mix_dropout": 0.5, "init_from": run}
    train(tmp_path / "whole", settings)
    train(tmp_path / "halves", settings | {"trainer.max_steps": 4})
    train(tmp_path / "halves", settings | {"resume": True})
    assert_same_weights(tmp_path / "whole", tmp_path / "halves")


def test_its_settings_are_stored_shown_and_compared(run):
    assert stored_model(run).items() >= {"mixers": 3, "mix_dropout": 0, "output": "relu"}.items()
    report = (run / "report.html").read_text()
    assert "<dt>mixers</dt><dd><mark>3</mark> <small>default 2</small></dd>" in report
    assert "top_mlp" not in report and "cross_layers" not in report
    with pytest.raises(ConfigError, match=r"model.output: was relu, is now linear"):
        train(run, TOY | {"model.output": "linear", "resume": True})
    assert ranking.load(run).step == 10


def test_its_settings_reach_no_other_model(run, tmp_path, capsys):
    assert cli.main(["train", "--from", str(run), "model=dlrm", f"run_dir={tmp_path}"]) == 0
    assert "mixers" not in stored_model(tmp_path)
    assert cli.main(["plan", "model=dlrm", "+model.mixers=3"]) == 2
    assert "unknown key model.mixers" in capsys.readouterr().err


def test_a_program_gives_them_as_own_settings():
    model = ModelConfig(name="toy", own_settings={"mixers": 3})
    checked = checked_config(ranking.Config(model=model)).model
    assert checked == checked_config({"model": {"name": "toy", "mixers": 3}}).model
    assert [model.setting(name) for name in ("mixers", "output")] == [3, "relu"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.mixers": 0}, r"model.mixers is 0; expected a whole number \(at least 1\)"),
        ({"model.output": "tanh"}, "model.output is 'tanh'; expected relu or linear"),
        ({"model.mixer": 1}, "unknown key model.mixer. Did you mean model.mixers"),
        ({"model.embedding_dim": [4] * 4}, "must be equally wide"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        job_of(TOY | settings)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_tensor_without_a_rule_is_an_error(framework, monkeypatch):
    job = job_of(TOY)
    learner_of(framework, job)
    norm = sys.modules[f"ranking.{framework}_backend.models.toy"].LayerNorm
    make = norm.__init__

    def make_without_rule(self, *arguments):
        make(self, *arguments)
        self.initializers = {"bias": self.initializers["bias"]}

    monkeypatch.setattr(norm, "__init__", make_without_rule)
    with pytest.raises(RankingError, match=r"weight.* of toy has no rule for its initial values"):
        learner_of(framework, job)
