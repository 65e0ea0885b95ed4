"""The presets, and what they need of a run: stopping early, a test split, another run's weights."""

import itertools
import json
import math
import shutil

import numpy as np
import pytest
import yaml
from sklearn.metrics import roc_auc_score

from ranking import ConfigError, TrainerConfig, cli
from ranking.core.batch import PADDING
from ranking.core.config.folder import config_dir
from ranking.training.early_stopping import EarlyStopping
from tests.support import logs, oracle
from tests.support.runs import (
    SMALL_MODEL,
    assert_same_weights,
    history,
    job_of,
    saved_tensors,
    train,
)

both_frameworks = pytest.mark.parametrize("framework", ["torch", "keras"])
SHORT = SMALL_MODEL | {"data.max_rows": 1280, "features.num_sparse": 4}
OVERFITTING = SHORT | {
    "data.max_eval_rows": 1000,
    "data.test_fraction": 0.5,
    "optimizer.embedding.learning_rate": 0.3,
    "trainer.epochs": 30,
    "trainer.evals_per_epoch": 1,
    "trainer.plateau_factor": 0.5,
    "trainer.patience": 3,
    "model.dropout": 0.1,
}


def run_preset(run_dir, name, *overrides):
    words = [f"experiment={name}_small", "cluster.num_workers=0", f"run_dir={run_dir}"]
    assert cli.main(["train", *words, *overrides]) == 0
    return json.loads((run_dir / "metrics.json").read_text())


def assert_learns(metrics):
    assert metrics["eval"]["auc"] > metrics["attainable"]["dense_only_auc"]


@pytest.mark.parametrize("name", ["mlperf_dcn_v2", "garden_dlrm", "garden_dcn"])
@pytest.mark.slow
def test_each_small_preset_learns_and_keras_takes_the_same_steps(tmp_path, name):
    assert_learns(run_preset(tmp_path / "torch", name))
    short = ["trainer.max_steps=30", "data.max_eval_rows=100"]
    run_preset(tmp_path / "keras", name, "framework=keras", *short)
    losses = [[line["loss"] for line in history(tmp_path / f, "train")] for f in ("torch", "keras")]
    assert losses[1] == pytest.approx(losses[0][:3], abs=1e-4)


@both_frameworks
@pytest.mark.parametrize("preset", [["sample"], ["bars_dcn_v2", "trainer.epochs=3"]], ids=" ".join)
@pytest.mark.slow
def test_the_small_presets_of_many_epochs_learn(tmp_path, framework, preset):
    assert_learns(run_preset(tmp_path, *preset, f"framework={framework}"))


@pytest.mark.slow
def test_the_sample_recipe_beats_logistic_regression_on_real_rows(tmp_path, criteo):
    data = [f"data.train={criteo}/kaggle-train.tsv", f"data.eval={criteo}/kaggle-valid.tsv"]
    overrides = ["experiment=sample", "data=tsv", *data, "cluster.num_workers=0"]
    assert cli.main(["train", *overrides, f"run_dir={tmp_path}"]) == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["eval"]["auc"] > 0.760


@pytest.mark.slow
def test_a_tenth_of_the_non_clicks_with_weights_leaves_predictions_calibrated(tmp_path):
    settings = SHORT | {"data.max_rows": 600_000, "data.negative_sample_rate": 0.1}
    settings |= {"trainer.eval_every": 0, "optimizer.dense.schedule.decay_steps": "auto"}
    metrics = train(tmp_path, settings)
    assert metrics["train"]["rows"] == pytest.approx(600_000 * (0.25 + 0.075), rel=0.02)
    assert metrics["eval"]["calibration"] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("name", "tables", "dense"),
    [
        ("mlperf_dcn_v2", 204_184_588 * 128, 16_044_545),
        # The bottom MLP, any cross layer, the top's first layer, and the rest of it.
        ("garden_dlrm", 187_767_399 * 64, 154_944 + (64 + 351 + 1) * 1024 + 1_705_985),
        ("garden_dcn", 187_767_399 * 64, 154_944 + 1729 * 1728 + 1793 * 1024 + 1_705_985),
        ("algoperf_dlrm_small", 4_194_304 * 128, 539_267_457 - 4_194_304 * 128),
    ],
)
def test_the_published_models_have_their_parameters(tmp_path, name, tables, dense):
    assert cli.main(["plan", f"experiment={name}", f"output={tmp_path}/plan.json"]) == 0
    facts = json.loads((tmp_path / "plan.json").read_text())
    assert (facts["parameters"], facts["dense_parameters"]) == (tables + dense, dense)


def test_mlperfs_split_holds_out_day_23():
    preset = yaml.safe_load((config_dir() / "experiment" / "mlperf_dcn_v2.yaml").read_text())
    rows = 4_195_197_692 + 178_274_637
    assert round(rows * preset["data"]["eval_fraction"]) == 178_274_637


def test_algoperfs_split_cuts_day_23_where_the_reference_does():
    path = config_dir() / "experiment" / "algoperf_dlrm_small.yaml"
    data = yaml.safe_load(path.read_text())["data"]
    day_23 = round((4_195_197_692 + 178_274_637) * data["eval_fraction"])
    test_rows = round(day_23 * data["test_from_eval"])
    assert (test_rows, day_23 - test_rows) == (95_000_000, 83_274_637)


@pytest.mark.slow
def test_algoperfs_small_preset_stops_at_its_log_loss(tmp_path, capsys):
    metrics = run_preset(tmp_path, "algoperf_dlrm_small", "trainer.target_log_loss=0.49")
    *earlier, last = (line["log_loss"] for line in history(tmp_path, "eval"))
    assert min(earlier) > 0.49 >= last == metrics["eval"]["log_loss"]
    assert (metrics["ended"], metrics["train"]["steps"] < 200) == ("target", True)
    assert (metrics["test"]["rows"], metrics["eval"]["rows"]) == (2183, 1913)
    assert "reached the target log loss of 0.49" in capsys.readouterr().out
    assert "log loss of 0.49" in (tmp_path / "report.html").read_text()
    again = ["trainer.target_log_loss=0.49", "resume=true"]
    assert run_preset(tmp_path, "algoperf_dlrm_small", *again) == metrics


def test_the_step_that_reaches_a_log_loss_is_reported_though_another_has_the_best_auc(
    tmp_path, monkeypatch
):
    calls = itertools.count(1)
    monkeypatch.setattr("ranking.core.auc.ScoreCounts.auc", lambda *_: 1 / next(calls))
    settings = SHORT | {"trainer.eval_every": 1, "trainer.patience": 99, "trainer.epochs": 9}
    metrics = train(tmp_path, settings | {"trainer.target_log_loss": 0.62})
    assert metrics["best_step"] == 1 < metrics["checkpoint_step"] == metrics["train"]["steps"]
    assert metrics["eval"]["log_loss"] <= 0.62


@pytest.mark.parametrize("has_own_file", [False, True])
def test_test_rows_can_be_the_first_evaluation_rows(tmp_path, has_own_file):
    rows = [[str(n % 2), str(n), "a"] for n in range(100)]
    settings = {"features.num_dense": 1, "features.num_sparse": 1, "data.format": "tsv"}
    settings |= {"features.dense_transform": "none", "data.test_from_eval": 0.3}
    settings["data.train"] = logs.write_tsv(tmp_path / "a.tsv", rows)
    if has_own_file:
        settings["data.eval"] = logs.write_tsv(tmp_path / "b.tsv", rows[90:])
    job = job_of(settings)
    found = [s.take(np.arange(s.source.rows))["dense"][:, 0].tolist() for s in (job.test, job.eval)]
    assert found == [[90, 91, 92], list(range(93, 100))]
    for wrong in ({"data.test_from_eval": 0.01}, {"data.test_fraction": 0.1}):
        with pytest.raises(ConfigError, match="test_from_eval=0"):
            job_of(settings | wrong)


@both_frameworks
def test_a_run_stops_at_its_target_and_a_resume_trains_no_more(tmp_path, framework):
    settings = SHORT | {"framework": framework, "trainer.epochs": 9, "trainer.eval_every": 5}
    settings |= {"trainer.target_auc": 0.66, "data.max_eval_rows": 1000}
    metrics = train(tmp_path, settings)
    *earlier, last = history(tmp_path, "eval")
    assert max(line["auc"] for line in earlier) < 0.66 <= last["auc"] == metrics["eval"]["auc"]
    assert (metrics["ended"], metrics["seconds_to_target"]) == ("target", last["seconds"])
    assert metrics["train"]["steps"] == metrics["checkpoint_step"] == last["step"] < 180
    assert train(tmp_path, settings | {"resume": True}) == metrics


@both_frameworks
@pytest.mark.slow
def test_a_plateau_cuts_the_rate_then_stops_and_the_best_is_tested(tmp_path, framework):
    settings = OVERFITTING | {"framework": framework}
    metrics = train(tmp_path / "whole", settings)
    aucs = [line["auc"] for line in history(tmp_path / "whole", "eval")]
    best_step = 20 * (1 + np.argmax(aucs))
    assert (metrics["ended"], metrics["train"]["steps"]) == ("no_improvement", best_step + 60)
    assert metrics["checkpoint_step"] == metrics["best_step"] == best_step
    assert metrics["eval"]["auc"] == max(aucs)
    rates = {t["step"]: t["dense_learning_rate"] for t in history(tmp_path / "whole", "train")}
    later = [rates[best_step + steps] / rates[best_step] for steps in (20, 30, 60)]
    assert later == pytest.approx([1, 0.5, 0.25])

    job, best = job_of(settings), saved_tensors(tmp_path / "whole", best_step)
    rows = job.test.take(np.arange(640))
    logits = oracle.logits(best, rows, job.features, job.config.model)
    assert metrics["test"]["rows"] == 640
    assert metrics["test"]["auc"] == pytest.approx(roc_auc_score(rows["label"], logits), abs=1e-4)

    train(tmp_path / "halves", settings | {"trainer.max_steps": int(best_step) + 40})
    assert train(tmp_path / "halves", settings | {"resume": True})["test"] == metrics["test"]
    assert_same_weights(tmp_path / "whole", tmp_path / "halves")


def test_an_evaluation_that_only_ends_a_run_does_not_count_as_a_plateau_later():
    stopping, trainer = EarlyStopping(), TrainerConfig(plateau_factor=0.1)
    for step, auc in ((100, 0.70), (150, 0.75), (200, 0.72)):
        stopping.update(step, auc, None, 0.0, trainer, is_regular=step % 100 == 0)
    assert (stopping.rate_factor, stopping.stale, stopping.best_step) == (1, 0, 150)


def test_one_file_is_cut_8_1_1_unless_the_test_rows_have_their_own(tmp_path):
    rows = [[f"{n % 2}", f"{n}", f"{n % 9}"] for n in range(1000)]
    data = {"data.format": "tsv", "data.train": logs.write_tsv(tmp_path / "all", rows)}
    data |= {"features.num_dense": 1, "features.num_sparse": 1, "data.test_fraction": 0.1}
    data |= {"features.dense_transform": "none"}

    def numbers(split):
        return split.take(np.arange(split.source.rows))["dense"][:, 0].tolist()

    job = job_of(data)
    parts = [range(800), range(800, 900), range(900, 1000)]
    assert [numbers(split) for split in (job.train, job.eval, job.test)] == [*map(list, parts)]
    job = job_of(data | {"data.test": logs.write_tsv(tmp_path / "test", rows[5:8])})
    assert (job.train.source.rows, job.eval.source.rows, numbers(job.test)) == (900, 100, [5, 6, 7])


@pytest.mark.parametrize("is_prepared", [False, True])
def test_dense_values_become_the_tokens_of_bars(tmp_path, is_prepared):
    values = [-7, -2, -1, 0, 1, 2, 3, 10, 1000, 10**6, 10**12, ""]
    path = logs.write_tsv(tmp_path / "rows", [["1", f"{x}", "5", "0a0b0c0d"] for x in values])
    sizes = {"features.num_dense": 2, "features.num_sparse": 1}
    if is_prepared:
        words = [f"{key}={value}" for key, value in sizes.items()]
        words += [f"input={path}", f"output={tmp_path}/out", "cluster.num_workers=0"]
        assert cli.main(["prepare", *words, "features.dense_transform=none"]) == 0
        path = tmp_path / "out"
    data = {"data.format": "auto", "data.train": path, "data.eval_fraction": 0}
    job = job_of(data | sizes | {"features.dense_as": "tokens"})
    batch = job.train.take(np.r_[np.arange(12), PADDING])
    published = [math.floor(math.log(x) ** 2) if x > 2 else x for x in values[1:10]]

    assert batch["ids"][:, 1].tolist() == [1, *(4 + x for x in published), 511, 0, -1]
    assert (set(batch["ids"][:12, 2]), batch["dense"].shape) == ({4 + 2}, (13, 0))


def test_dense_tokens_follow_bags_of_any_length(tmp_path):
    records = [logs.garden_record([1, 10.0 * n, list(range(n))], 1) for n in (2, 0, 1)]
    data = {"data.format": "tfrecord", "data.train": logs.write_tfrecord(tmp_path / "r", records)}
    data |= {"features.num_dense": 1, "features.num_sparse": 1, "data.eval_fraction": 0}
    batch = job_of(data | {"features.dense_as": "both"}).train.take(np.array([2, 1, 0]))
    assert batch["lengths"].tolist() == [[1, 1], [0, 1], [2, 1]]
    assert batch["ids"].tolist() == [0, 4 + 5, 4, 0, 1, 4 + 8]
    assert batch["dense"].shape == (3, 1)


def test_a_run_starts_from_anothers_weights_and_encoding(tmp_path):
    days = [logs.write_tsv(tmp_path / f"day{n}", logs.raw_rows(n, seed=n)) for n in (900, 300)]
    settings = SMALL_MODEL | {"data.format": "tsv", "features.min_count": 2}
    train(tmp_path / "first", settings | {"data.train": days[0], "framework": "keras"})
    settings |= {"data.train": days[1], "init_from": tmp_path / "first", "model.dropout": 0.1}
    with pytest.raises(ConfigError, match=r"model.top_mlp: was \[16, 8\], is now \[8\]"):
        train(tmp_path / "refused", settings | {"model.top_mlp": [8]})
    with pytest.raises(ConfigError, match=r"init_from: .* holds no checkpoint"):
        train(tmp_path / "refused", settings | {"init_from": tmp_path / "nothing"})
    still = {"optimizer.dense.learning_rate": 0, "optimizer.embedding.learning_rate": 0}
    train(tmp_path / "second", settings | still | {"trainer.max_steps": 1})
    first, second = saved_tensors(tmp_path / "first"), saved_tensors(tmp_path / "second")
    for name in (name for name in first if ":" not in name):
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)
    accumulators = [tensors["logit.weight:accumulator"].sum() for tensors in (first, second)]
    assert accumulators[1] < accumulators[0]
    shutil.rmtree(tmp_path / "first")
    assert train(tmp_path / "second", settings | {"resume": True})["train"]["rows"] == 270


@both_frameworks
def test_one_cached_batch_is_repeated_and_a_profile_is_kept(tmp_path, framework):
    still = {"optimizer.dense.learning_rate": 0, "optimizer.embedding.learning_rate": 0}
    timing = {"trainer.cached_batch": True, "trainer.profile_steps": 2, "trainer.log_every": 1}
    train(tmp_path, SHORT | still | timing | {"framework": framework})
    losses = [line["loss"] for line in history(tmp_path, "train")]
    assert (len(losses), len(set(losses))) == (20, 1)
    file, operation = ("trace.json", b"aten::") if framework == "torch" else ("*.pb", b"MatMul")
    assert operation in next((tmp_path / "profile").rglob(file)).read_bytes()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.name": "dlrm", "model.embedding_dim": [4] * 26}, "must be equally wide"),
        ({"model.embedding_dim": [4, 8]}, "has 2 widths for 26 tables"),
        ({"model.name": "finalmlp", "model.fusion_heads": 5}, "fusion_heads=5 divides"),
        ({"trainer.target_auc": 0.8, "trainer.eval_every": 0}, "evaluations during the run"),
        ({"trainer.patience": 1, "data.eval_fraction": 0}, "patience needs evaluation rows"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        job_of(settings)
