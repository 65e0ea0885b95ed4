"""Runs and prepared data of version 1, to which an integer and its text were different tokens."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ranking
from ranking import DataError, cli
from ranking.data.splits.stored_run import is_of_shards
from tests.support.paths import STORED
from tests.support.runs import history, job_of, train
from tests.support.scoring import close, command, exported, predicted

KEYS = {
    "features.num_dense": 1,
    "features.vocab_sizes": 101,
    "data.dense_columns": ["age"],
    "data.sparse_columns": ["city", "zip", "member"],
    "data.eval_rows": 50,
}
MODEL = {
    "data.format": "auto",
    "model": {"embedding_dim": 2, "bottom_mlp": [3], "top_mlp": [4], "cross_rank": 2},
    "model.embedding_init_scale": 0.5,
}
# Each run's training data, and the raw rows that it predicted.
RUNS = {
    "run": ("rows.parquet", "rows.parquet"),
    "run-on-text": ("rows.csv", "rows.csv"),
    "run-on-prepared": ("prepared", "rows.parquet"),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*training data had no names")


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(STORED / "v1-integer-tokens", tmp_path / "v1"))


def scores_then(stored, name):
    return np.loadtxt(stored / f"{name}.csv", skiprows=1)


def resume(stored, name, settings=None):
    data = RUNS[name][0]
    keys = MODEL | ({} if data == "prepared" else KEYS) | {"data.train": stored / data}
    return train(stored / name, keys | {"resume": True, "trainer.epochs": 2} | (settings or {}))


@pytest.mark.parametrize("name", RUNS)
def test_it_gives_the_scores_that_it_gave_and_resumes(stored, name, capsys):
    rows = stored / RUNS[name][1]
    close(predicted(stored / name, rows, stored), scores_then(stored, name))
    resume(stored, name)
    assert "counted anew" not in capsys.readouterr().out
    losses = [line["loss"] for line in history(stored / name, "train")]
    assert losses == pytest.approx(json.loads((stored / "losses.json").read_text())[name], abs=1e-4)

    # Its new checkpoints keep the rule.
    resume(stored, name, {"trainer.epochs": 3})
    assert ranking.load(stored / name)._run.encoding.rule.startswith("v1")


def test_tables_and_exports_keep_the_rule(stored):
    frame = pd.read_parquet(stored / "rows.parquet").drop(columns="label")
    for name, rows in (("run", frame), ("run-on-text", frame.astype({"member": str}))):
        expected = scores_then(stored, name)
        close(ranking.load(stored / name).predict(rows), expected)
        close(exported(stored / name, stored / "export")(rows.to_dict("records")), expected)


def test_a_run_on_text_now_takes_integers_too(stored):
    frame = pd.read_parquet(stored / "rows.parquet").astype({"member": str})
    frame.to_parquet(stored / "new.parquet")
    scores = predicted(stored / "run-on-text", stored / "new.parquet", stored)
    close(scores, scores_then(stored, "run-on-text"))


@pytest.mark.parametrize(
    ("name", "types", "column"),
    [
        ("run", {"zip": str}, "zip"),
        ("run", {"member": str}, "member"),
        ("run-on-prepared", {"zip": str}, "zip"),
        ("run-on-text", {}, "member"),
    ],
)
def test_a_type_that_the_rule_cannot_serve_is_refused_by_name(stored, capsys, name, types, column):
    frame = pd.read_parquet(stored / "rows.parquet").astype(types)
    with pytest.raises(DataError, match=f"{column} is not stored as it was for training"):
        ranking.load(stored / name).predict(frame)
    frame.to_parquet(stored / "new.parquet")
    assert command("evaluate", stored / name, input=stored / "new.parquet") == 2
    assert f"{column} is not stored" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "kind"), [("run", int), ("run-on-text", str)])
def test_new_values_of_the_same_type_are_never_refused(stored, name, kind):
    """Training had 10 to 29. In the other reading, 32 to 37 are 20 to 25."""
    frame = pd.read_parquet(stored / "rows.parquet").astype(
        {"member": bool if kind is int else str}
    )
    for first in range(0, 60, 4):
        new = frame.assign(zip=first + frame.index % 4).astype({"zip": kind})
        assert len(ranking.load(stored / name).predict(new)) == len(frame)


def test_a_folder_of_another_tool_is_not_taken_for_prepared(stored):
    report = stored / "run" / "data.json"
    scans = json.loads(report.read_text())["train"] | {"encoded": True}
    scans["files"][0]["path"] = str(stored / "theirs/train/part-00000.parquet")
    assert not is_of_shards(scans, takes_ids=True)
    scans["files"][0]["path"] = str(stored / "prepared/train/part-00000.parquet")
    assert is_of_shards(scans, takes_ids=True)


def test_text_is_refused_for_a_run_on_integers_even_in_one_row(stored, capsys):
    for rows in (1, 250):
        assert command(
            "evaluate", stored / "run", f"data.max_rows={rows}", input=stored / "rows.csv"
        )
        assert "zip is not stored" in capsys.readouterr().err


def test_new_training_on_its_shards_or_weights_keeps_the_rule(stored):
    on_shards = MODEL | {"data.train": stored / "prepared", "features.dense_as": "tokens"}
    job = job_of(on_shards | {"data.eval": stored / "rows.parquet"})
    rows = np.arange(200)  # with missing values, which those shards stored as 0
    np.testing.assert_array_equal(job.eval.take(rows)["ids"], job.train.take(rows)["ids"])
    with pytest.raises(DataError, match="zip is not stored"):
        job_of(on_shards | {"data.eval": stored / "rows.csv"})

    from_run = MODEL | KEYS | {"init_from": stored / "run"}
    assert job_of(from_run | {"data.train": stored / "rows.parquet"}).encoding.rule == "v1"
    with pytest.raises(DataError, match="zip is not stored"):
        job_of(from_run | {"data.train": stored / "rows.csv"})


def test_repeating_prepare_mends_its_shards_as_they_were(stored):
    shard = stored / "prepared/train/part-00000.parquet"
    before = pd.read_parquet(shard)
    shard.unlink()
    words = [f"{key}={value}".replace("'", "") for key, value in KEYS.items()]
    words += [f"input={stored}/rows.parquet", f"output={stored}/prepared", "cluster.num_workers=0"]
    assert cli.main(["prepare", *words, "features.dense_transform=none"]) == 0
    assert pd.read_parquet(shard).equals(before)
    resume(stored, "run-on-prepared")


def test_a_resume_knows_its_loss_and_its_evaluation_rows(stored, capsys):
    with pytest.raises(ranking.ConfigError, match=r"trainer\.label_smoothing: was 0\.0"):
        resume(stored, "run", {"trainer.label_smoothing": 0.1})
    resume(stored, "run", {"data.max_eval_rows": 20})
    assert "counted anew" in capsys.readouterr().out


def test_it_can_be_repeated_by_the_files_that_it_reported(stored, monkeypatch):
    report = stored / "run" / "data.json"
    report.write_text(report.read_text().replace("/data/v1", str(stored)))
    monkeypatch.chdir(stored.parent)
    assert cli.main(["train", "--from", f"{stored}/run", "run_dir=again"]) == 0
    assert json.loads(Path("again/metrics.json").read_text())["train"]["rows"] == 200
