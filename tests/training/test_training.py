"""Whole runs, in this process."""

import errno
import json
import os
import signal

import numpy as np
import pytest
import yaml
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import ranking
from ranking import ConfigError, DataError, DivergedError, RankingError, StoppedError
from ranking.core.checkpoint import files as checkpoint
from ranking.core.checkpoint import state
from ranking.core.config.checks import checked_config
from ranking.core.system.storage import Location
from ranking.training.events import Trained
from ranking.training.monitor import Monitor
from ranking.training.run_folder import RunFolder
from tests.support import logs, oracle
from tests.support.runs import (
    SMALL_MODEL,
    assert_same_weights,
    config_of,
    history,
    job_of,
    saved_tensors,
    train,
)

both_frameworks = pytest.mark.parametrize("framework", ["torch", "keras"])
SHORT = SMALL_MODEL | {"data.max_rows": 1000, "features.num_sparse": 4, "trainer.epochs": 2}


def checkpoint_names(run_dir):
    return sorted(os.listdir(run_dir / "checkpoints"))


@both_frameworks
@pytest.mark.slow
def test_the_default_run_learns_most_of_what_the_ids_hold(tmp_path, framework, capsys):
    metrics = train(tmp_path, {"framework": framework})
    auc, bounds = metrics["eval"]["auc"], metrics["attainable"]
    assert auc > 0.65
    assert auc - bounds["dense_only_auc"] > 0.7 * (bounds["best_auc"] - bounds["dense_only_auc"])
    assert f"{auc:.4f} (best attainable {bounds['best_auc']:.4f}" in capsys.readouterr().out


@both_frameworks
@pytest.mark.parametrize(("model", "target"), [("dcn_v2", 0.75), ("dlrm", 0.74)])
@pytest.mark.slow
def test_the_defaults_reach_their_auc_on_real_rows(tmp_path, criteo, framework, model, target):
    data = {"data.train": criteo / "kaggle-train.tsv", "data.eval": criteo / "kaggle-valid.tsv"}
    metrics = train(
        tmp_path, data | {"data.format": "tsv", "framework": framework, "model.name": model}
    )
    assert metrics["eval"]["rows"] == 5000
    assert metrics["eval"]["auc"] >= target


@both_frameworks
def test_the_run_folder_and_its_metrics(tmp_path, framework):
    held_out = [[*row, str(n % 3 / 2)] for n, row in enumerate(logs.encoded_rows(2049, seed=1))]
    held_out[5][20], held_out[2048][21] = "100", "99999999999"  # beyond their tables
    rows = [*([*row, "1"] for row in logs.encoded_rows(700)), ["bad"]]
    settings = SMALL_MODEL | {
        "framework": framework,
        "data.format": "tsv",
        "data.train": logs.write_tsv(tmp_path / "train.tsv", rows),
        "data.eval": logs.write_tsv(tmp_path / "eval.tsv", held_out),
        "data.weight_column": 40,
        "data.class_weights": [1, 5],
        "data.on_bad_rows": "skip",
        "features.vocab_sizes": 100,
        "features.multi_hot_sizes": 2,
        "trainer.epochs": 2,
        "trainer.eval_every": 8,
    }
    run = tmp_path / "run"
    metrics, job = train(run, settings), job_of(settings)
    assert metrics == json.loads((run / "metrics.json").read_text())
    assert (metrics["framework"], metrics["model"], metrics["synthetic"]) == (
        framework,
        "dcn_v2",
        False,
    )
    assert [metrics["train"][key] for key in ("rows", "steps", "skipped_rows")] == [1400, 22, 1]
    assert 0 <= metrics["train"]["input_wait_share"] < 1 < metrics["train"]["examples_per_second"]
    assert "train.tsv, line 701" in (run / "skipped_rows.txt").read_text()
    assert [(e["step"], e["rows"]) for e in history(run, "eval")] == [
        (s, 2049) for s in (8, 16, 22)
    ]

    batch = job.eval.take(np.arange(2049))
    scores = expit(oracle.logits(saved_tensors(run), batch, job.features, job.config.model))
    labels, weights = np.array([[row[0], row[40]] for row in held_out], float).T
    auc, loss = (
        score(labels, scores, sample_weight=weights) for score in (roc_auc_score, log_loss)
    )
    assert metrics["eval"]["auc"] == pytest.approx(auc, abs=1e-5)
    assert metrics["eval"]["log_loss"] == pytest.approx(loss, abs=1e-5)
    assert metrics["eval"]["unknown_ids"] == 2

    stored = yaml.safe_load((run / "config.yaml").read_text())
    assert stored["trainer"]["global_batch_size"] == 64
    ranking.train(checked_config(stored | {"run_dir": tmp_path / "again"}))
    assert_same_weights(run, tmp_path / "again")


@both_frameworks
@pytest.mark.parametrize("count", [1, 65])
def test_a_batch_of_one_row_or_one_class_is_harmless(tmp_path, framework, count, capsys):
    path = logs.write_tsv(tmp_path / "a.tsv", [["0", *row[1:]] for row in logs.raw_rows(count)])
    data = {"data.format": "tsv", "data.train": path, "data.eval": path, "framework": framework}
    metrics = train(tmp_path / "run", SMALL_MODEL | data)
    assert (metrics["train"]["rows"], metrics["eval"]["rows"]) == (count, count)
    assert metrics["eval"]["auc"] is None
    assert np.isfinite(metrics["eval"]["log_loss"])
    assert "every label is 0" in capsys.readouterr().out


@both_frameworks
@pytest.mark.parametrize(
    ("sparse", "dense"), [("adagrad", "adagrad"), ("rowwise_adagrad", "adam"), ("lazy_adam", "sgd")]
)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, framework, sparse, dense):
    settings = SHORT | {"framework": framework, "trainer.log_every": 1, "trainer.eval_every": 0}
    settings |= {"optimizer.embedding.name": sparse, "optimizer.dense.name": dense}
    settings |= {"optimizer.dense.schedule.warmup_steps": 15}
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    expected = train(whole, settings)
    train(broken, settings | {"trainer.max_steps": 7})
    metrics = train(broken, settings | {"resume": True})
    assert_same_weights(whole, broken)
    assert (metrics["eval"], metrics["train"]["rows"]) == (expected["eval"], 2000)
    losses = [[line["loss"] for line in history(run, "train")] for run in (whole, broken)]
    assert losses[0] == losses[1]


def test_a_run_resumes_in_the_other_framework_and_once_finished_changes_nothing(tmp_path):
    settings, mixed = SHORT | {"optimizer.dense.name": "adam", "resume": True}, tmp_path / "mixed"
    train(tmp_path / "whole", settings)
    train(mixed, settings | {"trainer.max_steps": 5})
    train(mixed, settings | {"trainer.max_steps": 20, "framework": "keras"})
    metrics = train(mixed, settings)
    assert_same_weights(tmp_path / "whole", mixed, tolerance=1e-4)
    lines = (mixed / "history.jsonl").read_text()
    assert train(mixed, settings) == metrics
    assert (mixed / "history.jsonl").read_text() == lines


@both_frameworks
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_then_stops(tmp_path, monkeypatch, framework, number):
    report = Monitor.report

    def report_then_signal(self, event):
        report(self, event)
        if isinstance(event, Trained) and event.step == 10:
            signal.raise_signal(number)

    monkeypatch.setattr(Monitor, "report", report_then_signal)
    with pytest.raises(StoppedError, match=r"saved at step 10\.\n.*resume=true"):
        train(tmp_path, SHORT | {"framework": framework})
    assert checkpoint_names(tmp_path) == ["step-000000010"]


@both_frameworks
def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(tmp_path, framework):
    rows = logs.encoded_rows(640)
    rows[64 * 6 + 3][1:14] = ["3e38"] * 13
    settings = SMALL_MODEL | {
        "framework": framework,
        "data.format": "tsv",
        "data.train": logs.write_tsv(tmp_path / "a.tsv", rows),
        "data.shuffle": False,
        "features.dense_transform": "none",
        "trainer.checkpoint_every": 4,
        "trainer.keep_checkpoints": 1,
    }
    with pytest.raises(DivergedError, match=r"at step 7, .*checkpoint of step 4 is intact"):
        train(tmp_path / "run", settings)
    assert not (tmp_path / "run" / "metrics.json").exists()
    train(tmp_path / "good", settings | {"trainer.max_steps": 4})
    assert_same_weights(tmp_path / "run", tmp_path / "good")


def test_weights_that_are_not_finite_are_never_saved(tmp_path):
    rate = {"optimizer.embedding": {"name": "sgd", "learning_rate": 1e300}}
    with pytest.raises(DivergedError, match=r"embeddings\.0 is not finite at step 1"):
        train(tmp_path, SHORT | rate | {"trainer.checkpoint_every": 1})
    assert not list(tmp_path.glob("checkpoints/*"))


def test_large_tables_are_saved_by_range_and_old_checkpoints_pruned(tmp_path, monkeypatch):
    train(tmp_path / "whole", SHORT)
    monkeypatch.setattr(state, "PIECE_BYTES", 50_000)
    monkeypatch.setattr(checkpoint, "PIECE_BYTES", 50_000)
    cut, settings = tmp_path / "cut", SHORT | {"trainer.checkpoint_every": 6, "resume": True}
    settings |= {"data.eval_fraction": 0}
    train(cut, settings | {"trainer.max_steps": 9})
    train(cut, settings)
    assert checkpoint_names(cut) == ["step-000000030", "step-000000032"]
    assert max(file.stat().st_size for file in cut.glob("checkpoints/*/part-*")) < 55_000
    assert_same_weights(tmp_path / "whole", cut)


def test_the_checkpoint_with_the_best_auc_is_kept_across_a_resume(tmp_path):
    settings = SMALL_MODEL | {"data.max_rows": 600, "data.eval_rows": 2000, "resume": True}
    settings |= {"trainer.eval_every": 5, "trainer.keep_checkpoints": 1}
    train(tmp_path, settings | {"trainer.epochs": 8})
    train(tmp_path, settings | {"trainer.epochs": 12})  # long past the point of overfitting
    best = max(history(tmp_path, "eval"), key=lambda line: line["auc"])["step"]
    assert best < 80
    assert checkpoint_names(tmp_path) == [f"step-{best:09d}", "step-000000120"]


def test_a_full_disk_during_a_save_leaves_the_previous_checkpoint(tmp_path, monkeypatch):
    write = Location.write_bytes

    def write_until_full(self, content):
        if self.path.endswith("step-000000012/manifest.json"):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, content)

    monkeypatch.setattr(Location, "write_bytes", write_until_full)
    with pytest.raises(RankingError, match=r"No space left.*\nThe checkpoint of step 6 is intact"):
        train(tmp_path, SHORT | {"trainer.checkpoint_every": 6, "trainer.keep_checkpoints": 1})
    assert checkpoint_names(tmp_path) == ["step-000000006"]


def test_an_unfinished_save_is_ignored_and_a_damaged_or_newer_one_is_named(tmp_path):
    settings = SHORT | {"resume": True, "trainer.checkpoint_every": 30}
    train(tmp_path, settings)
    expected = saved_tensors(tmp_path)
    last = tmp_path / "checkpoints" / "step-000000032"
    (last / "manifest.json").unlink()
    train(tmp_path, settings)
    np.testing.assert_equal(saved_tensors(tmp_path), expected)
    assert [line["step"] for line in history(tmp_path, "train")].count(32) == 1

    content = bytearray((last / "part-000-00000.safetensors").read_bytes())
    content[-9] ^= 1
    (last / "part-000-00000.safetensors").write_bytes(content)
    with pytest.raises(DataError, match=r"32/part-000-00000\.safetensors is damaged"):
        train(tmp_path, settings)
    manifest = (last / "manifest.json").read_text()
    (last / "manifest.json").write_text(manifest.replace('"step": 32', '"step": 22'))
    with pytest.raises(DataError, match=r"32/manifest\.json is damaged"):
        train(tmp_path, settings)
    (last / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(DataError, match=r"format 99.*Upgrade"):
        train(tmp_path, settings)


def test_resuming_with_other_settings_or_rows_is_refused_and_changes_nothing(tmp_path):
    rows, run = logs.raw_rows(200), tmp_path / "run"
    path = logs.write_tsv(tmp_path / "a.tsv", rows)
    settings = SMALL_MODEL | {"data.format": "tsv", "data.train": path, "resume": True}
    train(run, settings)
    before = {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    with pytest.raises(ConfigError, match=r"model\.embedding_dim: was 4, is now 8"):
        train(run, settings | {"model.embedding_dim": 8})
    with pytest.raises(ConfigError, match="past the 1 steps"):
        train(run, settings | {"trainer.max_steps": 1})
    logs.write_tsv(path, rows[::-1])
    with pytest.raises(ConfigError, match=r"data\.content: was"):
        train(run, settings)
    assert before == {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}


def test_a_used_folder_is_never_overwritten_or_shared(tmp_path):
    train(tmp_path / "run", SHORT)
    with pytest.raises(ConfigError, match=r"already holds a run.*resume=true"):
        train(tmp_path / "run", SHORT)
    with pytest.raises(ConfigError, match="holds other files"):
        train(tmp_path, SHORT | {"resume": True})
    live = RunFolder(config_of({"run_dir": tmp_path / "run", "resume": True}))
    with live.claimed(), pytest.raises(ConfigError, match="still going"):
        train(tmp_path / "run", SHORT | {"resume": True})


def flip_labels(batch):
    return {"label": 1 - batch["label"]}


@both_frameworks
def test_a_users_collate_fn_sees_training_and_evaluation_rows(tmp_path, framework):
    rows = logs.raw_rows(300)
    flipped = [[str(1 - int(row[0])), *row[1:]] for row in rows]
    settings = SMALL_MODEL | {"framework": framework, "data.format": "tsv"}
    expected = train(
        tmp_path / "a", settings | {"data.train": logs.write_tsv(tmp_path / "f", flipped)}
    )
    settings |= {"data.collate_fn": "tests.training.test_training.flip_labels"}
    metrics = train(tmp_path / "b", settings | {"data.train": logs.write_tsv(tmp_path / "r", rows)})
    assert metrics["eval"] == expected["eval"]


def test_a_short_run_gets_a_curve_that_changes_nothing_else(tmp_path):
    settings = SMALL_MODEL | {"data.max_rows": 1000, "data.test_fraction": 0.2}
    drawn = train(tmp_path / "drawn", settings)
    plain = train(tmp_path / "plain", settings | {"trainer.eval_every": 16})
    steps = [
        [line["step"] for line in history(tmp_path / run, "eval")] for run in ("drawn", "plain")
    ]
    assert steps == [[4, 8, 12, 16], [16]]
    assert [drawn[key] for key in ("eval", "test", "best_step")] == [
        plain["eval"],
        plain["test"],
        16,
    ]
    assert_same_weights(tmp_path / "drawn", tmp_path / "plain")
