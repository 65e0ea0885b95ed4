"""Small trained runs, and the commands that use them, as tests want them."""

import csv
import importlib.util
import json
import os

import numpy as np

from ranking import cli
from ranking.export.description import write_description
from ranking.scoring.run import TrainedRun
from tests.support import logs, oracle, runs
from tests.support.commands import run_command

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
    run_command("evaluate", f"model_dir={run}", f"output={folder / 'scores.json'}", *overrides)
    return json.loads((folder / "scores.json").read_text())


def predicted_cells(run, data, folder, *overrides):
    keys = [f"model_dir={run}", f"input={data}", f"output={folder / 'out.csv'}"]
    (folder / "out.csv").unlink(missing_ok=True)
    run_command("predict", *keys, *overrides)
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

    run_command("export", f"model_dir={run}", "format=torch", f"output={folder}")
    model, encoder = torch.export.load(folder / "model.pt2").module(), _encoder_in(folder)
    return lambda rows: model(*map(torch.from_numpy, encoder.encode(rows).values())).numpy()


def exported_encoder(run, folder):
    """Scores requests with the export's encoder and the model's formula, which needs no tracing."""
    stored, tensors = TrainedRun.open(run), runs.saved_tensors(run)
    folder.mkdir()
    write_description(stored, "torch", folder)
    encoder = _encoder_in(folder)

    def score(rows):
        batch = encoder.encode(rows) | {"label": np.zeros(len(rows))}
        batch.setdefault("dense", np.zeros((len(rows), 0)))
        if batch["ids"].ndim == 3:  # bags, padded to one length
            batch["lengths"] = np.full(batch["ids"].shape[:2], batch["ids"].shape[2])
        logits = oracle.logits(tensors, batch, stored.encoding.features, stored.config.model)
        return 1 / (1 + np.exp(-logits))

    return score


def _encoder_in(folder):
    spec = importlib.util.spec_from_file_location("encode", folder / "encode.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Encoder(folder)
