"""Scores and metrics, and the rows and checkpoint that a run gives for them."""

import json
import re
import shutil

import numpy as np
import pytest
import yaml
from sklearn.metrics import log_loss, roc_auc_score

import ranking
from ranking import cli
from ranking.core.config.scoring import ExportConfig, ScoringConfig
from ranking.core.config.typed import flatten, plain
from ranking.scoring.run import TrainedRun
from tests.support import logs, oracle, runs
from tests.support.paths import ROOT
from tests.support.scored_rows import NEW
from tests.support.scoring import (
    DENSE,
    SPARSE,
    close,
    command,
    evaluated,
    raw,
    stored_scores,
    trained,
)


def test_predictions_are_the_formulas_on_the_stored_weights(run, expected):
    stored = TrainedRun.open(run)
    source = runs.source_of(
        stored.config.data.eval, {"features.num_dense": DENSE, "features.num_sparse": SPARSE}
    )
    batch = stored.encoding.encode(source.read(0, len(NEW)), np.arange(len(NEW)))
    tensors = runs.saved_tensors(run)
    logits = oracle.logits(tensors, batch, stored.encoding.features, stored.config.model)
    close(expected, 1 / (1 + np.exp(-logits)))
    assert expected.std() > 0.01


def test_evaluate_gives_the_runs_metrics_and_scikit_learn_agrees(run, home, expected, tmp_path):
    scores = evaluated(run, tmp_path, f"input={home / 'new.tsv'}")
    assert scores == evaluated(run, tmp_path) == pytest.approx(stored_scores(run), abs=1e-7)
    labels = [int(row[0]) for row in NEW]
    assert scores["auc"] == pytest.approx(roc_auc_score(labels, expected), abs=1e-5)
    assert scores["log_loss"] == pytest.approx(log_loss(labels, expected), abs=1e-5)


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        (None, {"data.max_rows": 500, "features.vocab_sizes": 50}),
        ("train.tsv", {"features.min_count": 3, "data.eval_rows": 111, "data.max_rows": 500}),
        ("train.tsv", {"features.multi_hot_sizes": 3, "features.multi_hot_expansion": "random"}),
        ("ids.tsv", {"features.multi_hot_sizes": 2, "features.multi_hot_expansion": "mlperf"}),
        ("train.tsv", {"data.negative_sample_rate": 0.5, "optimizer.dense.name": "adam"}),
        ("train.tsv", {"features.dense_as": "both", "data.test_fraction": 0.2}),
        ("train.tsv", {"features.shared_table_rows": 99, "data.test_from_eval": 0.4}),
    ],
)
def test_without_input_it_finds_the_held_out_rows(home, tmp_path, monkeypatch, data, settings):
    monkeypatch.chdir(home)
    trained(tmp_path / "run", data, settings)  # by a relative path
    monkeypatch.chdir(tmp_path)
    moved = shutil.move(tmp_path / "run", tmp_path / "moved = here")
    assert evaluated(moved, tmp_path) == pytest.approx(stored_scores(moved), abs=1e-7)


def test_the_command_line_takes_odd_paths_and_globs(run, home, expected, tmp_path):
    moved, output = shutil.copytree(run, tmp_path / "moved = here"), tmp_path / "scores.json"
    assert command("evaluate", moved, output=output) == 0
    assert json.loads(output.read_text()) == pytest.approx(stored_scores(run), abs=1e-7)
    assert command("predict", moved, input=home / "ne[w].*", output=tmp_path / "out.csv") == 0
    close(np.loadtxt(tmp_path / "out.csv", skiprows=1), expected)


def test_held_out_rows_that_have_changed_are_not_guessed(tmp_path, refused):
    data = logs.write_tsv(tmp_path / "log.tsv", raw(300))
    run = trained(tmp_path / "run", data)
    for others in (raw(400), raw(300, seed=5)):
        logs.write_tsv(data, others)
        refused("has changed", "evaluate", run)
    data.unlink()
    refused("no longer there", "evaluate", run)


def test_the_choice_of_checkpoint(run, tmp_path, refused):
    copy = shutil.copytree(run, tmp_path / "copy")
    metrics = json.loads((copy / "metrics.json").read_text())
    (copy / "metrics.json").write_text(json.dumps(metrics | {"checkpoint_step": 3}))
    steps = [TrainedRun.open(copy, c).checkpoint.step for c in ("auto", "last", "best", 3)]
    assert steps == [3, 6, 6, 3]
    assert evaluated(copy, tmp_path)["auc"] != stored_scores(run)["auc"]
    (copy / "metrics.json").unlink()
    assert ranking.load(copy).step == 6
    refused("a kept step: 3, 6", "evaluate", copy, checkpoint=4)
    refused("checkpoint=3", "evaluate", copy / "checkpoints" / "step-000000003")
    refused("does not exist", "evaluate", tmp_path / "nowhere")
    next(copy.glob("checkpoints/*6/*.safetensors")).write_bytes(b"damaged")
    refused("checksum", "evaluate", copy)
    shutil.rmtree(copy / "checkpoints")
    refused("no finished checkpoint", "evaluate", copy)


def test_the_page_and_the_yaml_files_have_the_typed_keys(capsys):
    typed = {"evaluate": ScoringConfig(), "predict": ScoringConfig(), "export": ExportConfig()}
    for name, config in typed.items():
        assert cli.main([name, "--cfg", "job"]) == 0
        assert yaml.safe_load(capsys.readouterr().out) == plain(config)
    text = (ROOT / "docs" / "scoring.md").read_text().split("## Keys")[1]
    first_cells = re.findall(r"^\| (`[^|]+)\|", text, re.MULTILINE)
    listed = {key for cell in first_cells for key in re.findall("`([^`]+)`", cell)}
    assert listed == {key for config in typed.values() for key in flatten(plain(config))}


def test_the_test_rows_of_an_evaluation_file_are_left_out(home, tmp_path):
    settings = {"data.eval": home / "new.tsv", "data.test_from_eval": 0.4}
    run = trained(tmp_path / "run", home / "train.tsv", settings)
    assert evaluated(run, tmp_path) == pytest.approx(stored_scores(run), abs=1e-7)
    assert evaluated(run, tmp_path, "data.max_rows=7")["rows"] == 7
