"""What each format version stored still opens. The files in `stored/` are never rewritten."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ranking import DataError, cli
from ranking.data.scan import file_index
from tests.support.paths import STORED
from tests.support.runs import (
    assert_same_batches,
    batches_of,
    history,
    job_of,
    saved_tensors,
    train,
)

VERSIONS = sorted(STORED.glob("v[0-9]"))
ENCODING = {
    "features.num_dense": 2,
    "features.num_sparse": 3,
    "features.min_count": 2,
    "features.multi_hot_sizes": [1, 3, 2],
}
RUN = ENCODING | {
    "data.format": "tsv",
    "data.eval_rows": 50,
    "model": {"embedding_dim": 2, "bottom_mlp": [3], "top_mlp": [4], "cross_rank": 2},
    "model.batch_norm": True,
    "optimizer.dense.name": "adam",
}


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "stored"))


@pytest.mark.parametrize("framework", ["torch", "keras"])
def test_a_stored_run_predicts_as_it_did_and_resumes(stored, framework):
    words = [f"model_dir={stored}/run", f"input={stored}/rows.tsv", f"output={stored}/now.csv"]
    assert cli.main(["predict", *words, f"framework={framework}"]) == 0
    now, then = (np.loadtxt(stored / name, skiprows=1) for name in ("now.csv", "predictions.csv"))
    np.testing.assert_allclose(now, then, atol=1e-5)

    before = saved_tensors(stored / "run")
    settings = RUN | {"data.train": stored / "rows.tsv", "framework": framework, "resume": True}
    train(stored / "run", settings | {"trainer.epochs": 2})
    assert saved_tensors(stored / "run").keys() == before.keys()
    losses = [line["loss"] for line in history(stored / "run", "train")]
    assert losses == pytest.approx(json.loads((stored / "losses.json").read_text()), abs=1e-4)


def test_a_stored_run_is_continued_with_its_state(stored):
    words = [f"data.train={stored}/rows.tsv"]
    assert cli.main(["train", f"continue_from={stored}/run", f"run_dir={stored}/next", *words]) == 0
    before = json.loads((stored / "run" / "metrics.json").read_text())["train"]
    after = json.loads((stored / "next" / "metrics.json").read_text())
    assert (after["parent"]["step"], after["parent"]["rows"]) == (before["steps"], before["rows"])
    then, now = saved_tensors(stored / "run"), saved_tensors(stored / "next")
    for name in ("embeddings.0:accumulator", "embeddings.2:accumulator"):
        assert (now[name] >= then[name]).all()
        assert now[name].sum() > then[name].sum()


def test_a_stored_run_keeps_its_parent_and_its_grown_vocabulary(tmp_path):
    stored = Path(shutil.copytree(STORED / "v6-continued", tmp_path / "stored"))
    words = [f"model_dir={stored}/run", f"input={stored}/rows.tsv", f"output={stored}/now.csv"]
    assert cli.main(["predict", *words]) == 0
    now, then = (np.loadtxt(stored / name, skiprows=1) for name in ("now.csv", "predictions.csv"))
    np.testing.assert_allclose(now, then, atol=1e-5)

    words = [f"data.train={stored}/rows.tsv", "resume=true", "trainer.epochs=2"]
    assert cli.main(["train", "continue_from=gone", f"run_dir={stored}/run", *words]) == 0
    losses = [line["loss"] for line in history(stored / "run", "train")]
    assert losses == pytest.approx(json.loads((stored / "losses.json").read_text()), abs=1e-4)


def test_a_stored_run_can_be_compared(stored):
    shutil.copytree(stored / "run", stored / "copy")
    assert cli.main(["compare", f"{stored}/run", f"{stored}/copy", f"output={stored}/c.json"]) == 0
    (difference,) = json.loads((stored / "c.json").read_text())["auc_differences"]
    assert (difference["rows"], difference["difference"]) == (50, 0)


@pytest.mark.parametrize("format", ["parquet", "tfrecord", "tsv"])
def test_stored_shards_give_the_batches_of_their_rows(stored, format):
    raw = ENCODING | {"data.format": "tsv", "data.train": stored / "rows.tsv", "data.eval_rows": 50}
    prepared = {"data.format": format, "data.train": stored / f"prepared-{format}"}
    assert_same_batches(batches_of(prepared), batches_of(raw))


def test_a_stored_run_remembers_how_its_rows_were_spelled(tmp_path):
    stored = STORED / "v3-spelling"
    words = [f"model_dir={stored}/run", f"input={stored}/rows.txt", f"output={tmp_path}/now.json"]
    assert cli.main(["evaluate", *words]) == 0
    then = json.loads((stored / "run" / "metrics.json").read_text())["eval"]
    now = json.loads((tmp_path / "now.json").read_text())
    assert (now["auc"], now["log_loss"]) == pytest.approx((then["auc"], then["log_loss"]), abs=1e-5)


SHARED = ENCODING | {"features.shared_table_rows": 37}


def test_a_stored_run_and_stored_shards_keep_their_shared_table(tmp_path):
    stored = Path(shutil.copytree(STORED / "v5-shared", tmp_path / "stored"))
    words = [f"model_dir={stored}/run", f"input={stored}/rows.tsv", f"output={stored}/now.csv"]
    assert cli.main(["predict", *words]) == 0
    now, then = (np.loadtxt(stored / name, skiprows=1) for name in ("now.csv", "predictions.csv"))
    np.testing.assert_allclose(now, then, atol=1e-5)

    raw = SHARED | {"data.format": "tsv", "data.train": stored / "rows.tsv", "data.eval_rows": 50}
    prepared = {"data.format": "parquet", "data.train": stored / "prepared"}
    assert_same_batches(batches_of(prepared), batches_of(raw))
    settings = RUN | raw | {"optimizer.embedding.name": "lazy_adam", "resume": True}
    train(stored / "run", settings | {"trainer.epochs": 2})
    losses = [line["loss"] for line in history(stored / "run", "train")]
    assert losses == pytest.approx(json.loads((stored / "losses.json").read_text()), abs=1e-4)


DRAWN = ENCODING | {"features.multi_hot_sizes": None, "features.missing_as_unseen": True}
DRAWN |= {"data.split": "random", "data.test_fraction": 0.2}


@pytest.mark.parametrize("framework", ["torch", "keras"])
def test_a_stored_run_keeps_its_average_its_gates_and_its_drawn_rows(tmp_path, framework):
    stored = Path(shutil.copytree(STORED / "v3-recipe", tmp_path / "stored"))
    words = [f"model_dir={stored}/run", f"input={stored}/rows.tsv", f"output={stored}/now.csv"]
    assert cli.main(["predict", *words, f"framework={framework}"]) == 0
    now, then = (np.loadtxt(stored / name, skiprows=1) for name in ("now.csv", "predictions.csv"))
    np.testing.assert_allclose(now, then, atol=1e-5)

    before = json.loads((stored / "run" / "metrics.json").read_text())
    model = {"name": "finalmlp", "embedding_dim": 2, "bottom_mlp": [], "top_mlp": [4]}
    model |= {"second_mlp": [4], "gate_mlp": [], "fusion_heads": 2, "gate_columns": [1]}
    settings = DRAWN | {"data.format": "tsv", "data.train": stored / "rows.tsv", "model": model}
    settings |= {"features.dense_as": "both", "trainer.ema_decay": 0.8, "framework": framework}
    again = train(stored / "run", settings | {"resume": True})
    for part in ("eval", "test"):
        assert again[part] == pytest.approx(before[part], abs=1e-5)


def test_stored_shards_keep_their_drawn_test_rows():
    stored = STORED / "v3-recipe"
    raw = job_of(DRAWN | {"data.format": "tsv", "data.train": stored / "rows.tsv"})
    prepared = job_of({"data.format": "parquet", "data.train": stored / "prepared"})
    for part, rows in (("train", 175), ("eval", 25), ("test", 50)):
        splits = getattr(raw, part), getattr(prepared, part)
        assert [split.source.rows for split in splits] == [rows, rows]
        assert_same_batches(*([split.take(np.arange(rows))] for split in splits))


def test_a_newer_scan_is_refused(stored, monkeypatch):
    raw = ENCODING | {"data.format": "tsv", "data.train": stored / "rows.tsv"}
    raw["data.cache_dir"] = stored / "cache"
    with monkeypatch.context() as later_release:
        later_release.setattr(file_index, "FORMAT_VERSION", 99)
        batches_of(raw)
    with pytest.raises(DataError, match=r"cache.* has scan format 99.*Upgrade"):
        batches_of(raw)
