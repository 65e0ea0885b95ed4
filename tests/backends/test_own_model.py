"""A model that `model._target_` names."""

import json

import pytest
import torch

from ranking import ConfigError, cli
from tests.support.paths import ROOT
from tests.support.runs import assert_same_weights, saved_tensors, train

SHORT = {"data.max_rows": 6400, "features.num_sparse": 4, "model.embedding_dim": 8}


class Wide(torch.nn.Module):
    def __init__(self, num_dense, num_sparse, embedding_dim, outputs=1):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(num_dense)
        self.frozen = torch.nn.Parameter(torch.full((), 0.5), requires_grad=False)
        self.unused = torch.nn.Parameter(torch.ones(2))
        self.logit = torch.nn.Linear(num_dense, outputs)

    def forward(self, dense, embeddings):
        return self.logit(torch.dropout(self.norm(dense), 0.2, self.training)) * self.frozen


@pytest.mark.parametrize("framework", ["torch", "keras"])
@pytest.mark.slow
def test_the_manuals_models_learn_and_resume_exactly(tmp_path, framework):
    source = (ROOT / "examples" / f"attention_{framework}.py").read_text()
    assert source.split("\n\n", 1)[1] in (ROOT / "docs" / "models.md").read_text()
    target = {"model._target_": f"examples.attention_{framework}.Attention"}
    settings = SHORT | target | {"framework": framework, "model.arguments": {"heads": 4}}
    metrics = train(tmp_path / "whole", settings)
    assert metrics["model"] == "Attention"
    assert metrics["eval"]["auc"] > metrics["attainable"]["dense_only_auc"] + 0.02
    train(tmp_path / "halves", settings | {"trainer.max_steps": 40})
    train(tmp_path / "halves", settings | {"resume": True})
    assert_same_weights(tmp_path / "whole", tmp_path / "halves")


def test_the_manuals_loss_trains(tmp_path):
    source = (ROOT / "examples" / "two_heads_torch.py").read_text()
    assert source[source.index("class ") :] in (ROOT / "docs" / "models.md").read_text()
    metrics = train(tmp_path, SHORT | {"model._target_": "examples.two_heads_torch.TwoHeads"})
    assert metrics["eval"]["auc"] > metrics["attainable"]["dense_only_auc"]


def test_buffers_and_frozen_or_unused_parameters_are_kept(tmp_path):
    settings = SHORT | {"model._target_": f"{__name__}.Wide", "trainer.max_steps": 10}
    train(tmp_path / "whole", settings)
    tensors = saved_tensors(tmp_path / "whole")
    assert tensors["network.norm.num_batches_tracked"].tolist() == [10]
    assert (tensors["network.frozen"].tolist(), tensors["network.unused"].sum()) == ([0.5], 2)
    train(tmp_path / "halves", settings | {"trainer.max_steps": 4})
    train(tmp_path / "halves", settings | {"resume": True})
    assert_same_weights(tmp_path / "whole", tmp_path / "halves")


def test_plan_counts_it(tmp_path):
    overrides = [f"model._target_={__name__}.Wide", "+model.arguments.outputs=3"]
    assert cli.main(["plan", *overrides, f"output={tmp_path}/plan.json"]) == 0
    assert json.loads((tmp_path / "plan.json").read_text())["dense_parameters"] == 26 + 3 + 42


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"_target_": "nowhere.Net"}, "cannot import nowhere.Net"),
        ({"_target_": "pathlib.Path"}, "not a subclass of torch's Module"),
        ({"_target_": "examples.attention_keras.Attention"}, "the one it is written for"),
        ({"_target_": f"{__name__}.Wide", "arguments": {"depth": 2}}, "argument 'depth'"),
        ({"_target_": f"{__name__}.Wide", "arguments": {"outputs": 2}}, r"shape \[64, 2\]"),
        ({"arguments": {"depth": 2}}, "needs model._target_"),
    ],
)
def test_mistakes_are_named(tmp_path, model, message):
    with pytest.raises(ConfigError, match=message):
        train(tmp_path, {"data.max_rows": 500, "model": model})
