import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import yaml
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score

from ranking.console.wording import evaluation_warnings
from ranking.results.calibration import calibration_warning
from ranking.results.curves import RankedScores
from ranking.results.report import Report
from ranking.results.scores import Scores
from tests.support import logs
from tests.support.runs import SMALL_MODEL, train
from tests.support.tiny import TINY

MARKUP = "<img src=x onerror=alert(1)>&amp;"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def page_of(run):
    page = Page((run / "report.html").read_text())
    for line in page.all("polyline"):
        points = np.array([pair.split(",") for pair in line["points"].split()], float)
        assert ((points >= 0) & (points <= (360, 236))).all()
    return page


def test_it_shows_the_run_needs_nothing_else_and_escapes_names(tmp_path):
    names = logs.header()
    names[1], names[14] = f"d{MARKUP}", f"s{MARKUP}"
    file = logs.write_tsv(tmp_path / f"{MARKUP}.tsv", [names, *logs.raw_rows(600)])
    columns = {"data.dense_columns": names[1:14], "data.sparse_columns": names[14:]}
    run = tmp_path / f"run{MARKUP}"
    metrics = train(run, SMALL_MODEL | columns | {"data.format": "tsv", "data.train": file})
    page = page_of(run)
    for shown in (run.name, str(file), names[1], names[14], f"{metrics['eval']['auc']:.4f}", "600"):
        assert shown in page.text
    assert f"numpy{np.__version__}" in page.text
    assert len(page.all("svg")) == 6
    assert not {tag for tag, _ in page.tags} & {"img", "script", "link", "iframe"}
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.tags)
    assert not re.search(r"url\(|@import", page.text)


@pytest.mark.parametrize(
    ("eval_fraction", "reason", "charts"), [(0, "Not evaluated.", 3), (0.1, "of one class", 4)]
)
def test_it_says_why_a_chart_is_missing(tmp_path, eval_fraction, reason, charts):
    rows = logs.raw_rows(90) + [["0", *row[1:]] for row in logs.raw_rows(10, seed=1)]
    data = {"data.format": "tsv", "data.train": logs.write_tsv(tmp_path / "a.tsv", rows)}
    train(tmp_path / "run", SMALL_MODEL | data | {"data.eval_fraction": eval_fraction})
    page = page_of(tmp_path / "run")
    assert (reason in page.text, len(page.all("svg"))) == (True, charts)


def test_a_million_steps_stay_small_and_secrets_stay_out(tmp_path):
    metrics = train(tmp_path, TINY)
    settings = yaml.safe_load((tmp_path / "config.yaml").read_text())
    settings["data"]["eval"] = "s3://id:hunter2@bucket/day_1?secret_key=hunter2"
    settings["data"]["train"] = [f"day_{number}" for number in range(100_000)]
    metrics["train"]["steps"] = 10**6
    history = ({"step": step, "loss": 1 / step, "auc": 0.7} for step in range(1, 10**6 + 1))
    source = Report("run", "", metrics, settings, {}, history, None, [], {}).page()
    assert len(source) < 60_000
    assert "s3://bucket/day_1" in source
    assert "hunter2" not in source
    assert "1000k" in Page(source).text


def test_the_curves_are_scikit_learns():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=20_000).astype(np.float32)
    labels = (rng.random(20_000) < 1 / (1 + np.exp(-2 * logits))).astype(np.float32)
    rows, weights = np.arange(20_000), rng.exponential(size=20_000)

    x, y = RankedScores(Scores(rows, labels, weights, logits.round())).roc()
    area = roc_auc_score(labels, logits.round(), sample_weight=weights)
    assert np.trapezoid(y, x) == pytest.approx(area, abs=1e-4)

    predicted, observed = RankedScores(Scores(rows, labels, np.ones(20_000), logits)).calibration()
    expected = calibration_curve(labels, 1 / (1 + np.exp(-logits)), n_bins=20, strategy="quantile")
    np.testing.assert_allclose([observed, predicted], expected, atol=1e-3)


def test_overfitting_in_later_epochs_is_warned_of_once(tmp_path, capsys):
    settings = TINY | {"optimizer.embedding.learning_rate": 0.5, "trainer.eval_every": 16}
    settings |= {"data.max_eval_rows": 2000}
    train(tmp_path / "one", settings)
    assert "warning" not in capsys.readouterr().out
    train(tmp_path / "one", settings | {"trainer.epochs": 3, "resume": True})
    (warning,) = re.findall("warning: (.*)", capsys.readouterr().out)
    assert re.match(
        r"log loss rose from .* at step 16 to .* at step 32, .* trainer\.epochs=1", warning
    )
    assert warning in page_of(tmp_path / "one").text


@pytest.mark.parametrize(
    ("auc", "epoch", "stops_early", "warns"),
    [
        (0.79, 1.5, False, True),
        (0.79, 1.0, False, False),
        (0.7995, 2, False, False),
        (0.79, 2, True, False),
        (None, 2, False, False),
    ],
)
def test_a_fall_of_auc_counts_if_notable_late_and_unattended(auc, epoch, stops_early, warns):
    evals = [
        {"step": step, "auc": auc, "log_loss": 0.45}
        for step, auc in enumerate([0.8, None, 0.7, auc])
    ]
    evals[-1]["epoch"] = epoch
    warning = evaluation_warnings(evals, stops_early).get("worse", "")
    assert warning.startswith("AUC fell from 0.8000 at step 0 to 0.7900") if warns else not warning


def blank_features(batch):
    return {"dense": batch["dense"] * 0, "ids": batch["ids"] * 0}


def test_constant_predictions_are_warned_of_once(tmp_path, capsys):
    blank = {"data.collate_fn": "tests.results.test_report.blank_features", "trainer.eval_every": 4}
    assert train(tmp_path, TINY | blank)["eval"]["auc"] == pytest.approx(0.5, abs=0.05)
    assert capsys.readouterr().out.count("predicts the same for every evaluation row") == 1
    assert "predicts the same" in page_of(tmp_path).text


def test_a_cached_batch_is_labelled_everywhere(tmp_path, capsys):
    train(tmp_path, TINY | {"trainer.cached_batch": True})
    assert json.loads((tmp_path / "metrics.json").read_text())["cached_batch"] is True
    for text in (capsys.readouterr().out, page_of(tmp_path).text):
        assert "the scores mean nothing" in text


def test_an_early_end_and_the_test_rows_are_shown(tmp_path, capsys):
    settings = {"trainer.target_auc": 0.01, "trainer.eval_every": 4, "data.test_fraction": 0.1}
    metrics = train(tmp_path, TINY | settings)
    assert (metrics["ended"], metrics["train"]["steps"]) == ("target", 4)
    for text in (capsys.readouterr().out, page_of(tmp_path).text):
        assert "eached the target AUC of 0.01 after" in text
        assert f"{metrics['test']['auc']:.4f}" in text


def test_changed_settings_ignored_columns_and_poor_calibration_are_shown(tmp_path):
    names = logs.header()
    names[2] = f"unused{MARKUP}"
    file = logs.write_tsv(tmp_path / "a.tsv", [names, *logs.raw_rows(2000)])
    data = {"data.format": "tsv", "data.train": file, "data.class_weights": [1, 20]}
    data |= {"data.dense_columns": [names[1], *names[3:14]], "data.sparse_columns": names[14:]}
    train(tmp_path / "run", data | {"model.cross_rank": None, "model.fusion_heads": 2, "seed": 0})
    source, text = (tmp_path / "run/report.html").read_text(), page_of(tmp_path / "run").text
    marked = dict(re.findall(r"<dt>([\w.]+)</dt><dd><mark>.*?<small>default (.*?)<", source))
    assert marked == {
        **{key.removeprefix("data."): "null" for key in data},
        **{"format": "synthetic", "num_dense": "13", "cross_rank": "64", "num_workers": "1"},
    }
    assert f"ignored columns1: {names[2]}" in text
    assert "<img" not in source
    assert re.search(r"poor calibration: the model predicts [2-9]\.\d\d times", text)


def warning_for(rows, mean, distort, seed=0):
    rng = np.random.default_rng(seed)
    logits, weights = rng.normal(mean, 1, rows), rng.exponential(size=rows)
    labels = (rng.random(rows) < 1 / (1 + np.exp(-logits))).astype(np.float32)
    logits = distort(logits)
    ratio = weights @ (1 / (1 + np.exp(-logits))) / (weights @ labels) if labels.any() else None
    return calibration_warning(Scores(np.arange(rows), labels, weights, logits), ratio)


def test_calibration_is_poor_if_far_off_overall_or_by_group():
    assert "predicts 0.7" in warning_for(50_000, -1, lambda logits: logits - 0.5)
    assert "groups of rows" in warning_for(50_000, 0, lambda logits: logits * 3)
    assert warning_for(200_000, -1, lambda logits: logits + 0.05) is None


@pytest.mark.parametrize(("rows", "mean"), [(100, -1), (1000, -5), (2000, -1)])
def test_chance_alone_is_seldom_taken_for_poor_calibration(rows, mean):
    assert sum(bool(warning_for(rows, mean, np.copy, seed)) for seed in range(200)) <= 2
