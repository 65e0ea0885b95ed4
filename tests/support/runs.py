"""Configs and runs, as tests want them."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import ranking
from ranking.core.config.checks import checked_config
from ranking.core.system.storage import Location
from ranking.data.splits.splits import open_splits
from ranking.training.job import Worker, plan_job

SMALL_MODEL = {"model.embedding_dim": 4, "model.bottom_mlp": [8], "model.top_mlp": [16, 8]}


def config_of(settings):
    """From dotted keys; in this process unless they say otherwise."""
    nested = {}
    for key, value in {"cluster.num_workers": 0, **settings}.items():
        *groups, name = key.split(".")
        group = nested
        for part in groups:
            group = group.setdefault(part, {})
        group[name] = value
    return checked_config(nested)


def job_of(settings):
    config = config_of(settings)
    return plan_job(
        config, open_splits(config).ready(config.data.cache_dir), Location.of("never-created")
    )


def batches_of(settings, worker=None, first_step=0):
    """The training batches that a run with these settings would get."""
    return list(job_of(settings).train_feed(worker or Worker(), first_step).batches())


def source_of(path, settings=None, format="tsv"):
    """All of a file's rows as a source, before encoding."""
    data = {"data.format": format, "data.train": path, "data.eval_fraction": 0}
    return open_splits(config_of(data | (settings or {}))).train.source


def assert_same_batches(left, right):
    assert len(left) == len(right) > 0
    for one, other in zip(left, right, strict=True):
        assert one.keys() == other.keys()
        for name in one:
            np.testing.assert_array_equal(one[name], other[name], err_msg=name, strict=True)


def train(run_dir, settings):
    return ranking.train(config_of({"run_dir": run_dir, **settings}))


def history(run_dir, event):
    lines = map(json.loads, Path(run_dir, "history.jsonl").read_text().splitlines())
    return [line for line in lines if line["event"] == event]


def saved_tensors(run_dir, step=None):
    """A checkpoint, by default the latest, read with nothing but safetensors and its manifest."""
    folder = max(Path(run_dir, "checkpoints").glob(f"step-{step:09d}" if step else "*"))
    manifest = json.loads((folder / "manifest.json").read_text())
    tensors = {
        name: np.full(shape, np.nan, np.float32) for name, shape in manifest["shapes"].items()
    }
    for entry in manifest["files"]:
        for name, rows in safetensors.numpy.load_file(folder / entry["name"]).items():
            tensors[name][slice(*entry["rows"][name])] = rows
    return tensors


def assert_same_weights(left_dir, right_dir, tolerance=0.0):
    """With no tolerance, the optimizers' state must be equal too."""
    left, right = saved_tensors(left_dir), saved_tensors(right_dir)
    assert left.keys() == right.keys()
    for name in left:
        if not tolerance or ":" not in name:
            np.testing.assert_allclose(
                left[name], right[name], rtol=0, atol=tolerance, err_msg=name, equal_nan=False
            )


def assert_two_workers_agree_with_one(folder, settings):
    here, there = folder / "here", folder / "there"
    expected, metrics = train(here, settings), train(there, settings | {"cluster.num_workers": 2})
    assert_same_weights(here, there, tolerance=1e-5)
    assert metrics["eval"] == pytest.approx(expected["eval"], abs=1e-5)
    losses = [[line["loss"] for line in history(run, "train")] for run in (here, there)]
    np.testing.assert_allclose(*losses, atol=1e-5)
