"""Small trained runs, and the commands that use them, as tests want them."""

import csv
import importlib.util
import json
import os

import numpy as np

from ranking import cli
from tests.support import logs, runs

DENSE, SPARSE = 3, 4
NAMES = logs.header(DENSE, SPARSE)
SMALL = {
    **runs.SMALL_MODEL,
    "features.num_dense": DENSE,
    "features.num_sparse": SPARSE,
    "model.embedding_init_scale": 0.5,  # so that every id moves the prediction
    "trainer.global_batch_size": 64,
    "trainer.max_steps": 6,
}


def raw(count, seed=0):
    return logs.raw_rows(count, seed, DENSE, SPARSE)


def encoded(count, seed=0, table=100):
    return logs.encoded_rows(count, seed, DENSE, SPARSE, table)


def write_csv(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    return path


def trained(run_dir, data, settings=None):
    source = {"data.format": "auto", "data.train": str(data)} if data else {}
    runs.train(run_dir, SMALL | source | (settings or {}))
    return run_dir


def command(name, run, *overrides, **keys):
    return cli.main([name, f"model_dir={run}", *(f"{k}={v}" for k, v in keys.items()), *overrides])


def evaluated(run, folder, *overrides):
    assert command("evaluate", run, *overrides, output=folder / "scores.json") == 0
    return json.loads((folder / "scores.json").read_text())


def predicted_cells(run, data, folder, *overrides):
    assert command("predict", run, *overrides, input=data, output=folder / "out.csv") == 0
    with open(folder / "out.csv", newline="") as file:
        names, *rows = csv.reader(file)
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def predicted(run, data, folder, *overrides):
    return np.array(predicted_cells(run, data, folder, *overrides)["probability"], np.float32)


def stored_scores(run):
    return json.loads((run / "metrics.json").read_text())["eval"]


def without_dense(batch):
    return {"dense": batch["dense"] * 0}


def dies_midway(batch):
    if batch["row"][0] > 300:
        os.kill(os.getpid(), int(os.environ["DIE_BY"]))
    return {}


def close(left, right, message=""):
    np.testing.assert_allclose(left, right, rtol=0, atol=2e-6, err_msg=message)


def exported(run, folder):
    """Scores requests with nothing but the export."""
    import torch

    assert command("export", run, format="torch", output=folder) == 0
    spec = importlib.util.spec_from_file_location("encode", folder / "encode.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    model, encoder = torch.export.load(folder / "model.pt2").module(), module.Encoder(folder)
    return lambda rows: model(*map(torch.from_numpy, encoder.encode(rows).values())).numpy()
