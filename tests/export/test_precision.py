"""`export precision=`: smaller files, which give the formula of the rounded tables."""

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from ranking.core.errors import ConfigError
from ranking.export.encode import Encoder
from ranking.export.precision import stored_as
from tests.export.calling import exported_probabilities
from tests.support import oracle
from tests.support.learners import by_feature
from tests.support.runs import SMALL_MODEL, job_of, saved_tensors, train
from tests.support.scoring import command, predicted

SMALL = SMALL_MODEL | {
    "features.num_dense": 2,
    "features.num_sparse": 3,
    "features.vocab_sizes": 100_001,
    "features.multi_hot_sizes": [1, 2, 1],
    "model.embedding_init_scale": 0.5,
    "data.max_rows": 128,
    "data.max_eval_rows": 50,
    "trainer.eval_every": 0,
}
NARROW, SHARED = {"model.embedding_dim": [1, 4, 3]}, {"features.shared_table_rows": 200_003}


def restored(table, precision):
    stored = stored_as(table, precision)
    if stored.scales is None:
        return stored.values.astype(np.float32)
    return stored.values * stored.scales[np.arange(len(table)) // stored.block_rows]


@pytest.mark.parametrize("width", [1, 3, 4, 16, 17])
def test_int8_is_within_half_a_step_of_its_neighbours_largest(width, monkeypatch):
    monkeypatch.setattr("ranking.export.precision._BLOCKS_AT_ONCE", 7)
    table = np.random.default_rng(0).uniform(-1, 1, (1001, width)).astype(np.float32)
    table[:32], table[-1] = 0, 1000
    errors, stored = np.abs(restored(table, "int8") - table), stored_as(table, "int8")
    assert not errors[:32].any()
    assert errors[:-16].max() <= 1.001 / 254
    assert errors.max() <= 1000 / 254
    assert stored.values.nbytes + stored.scales.nbytes <= 0.32 * table.nbytes


def test_fp16_refuses_what_would_become_infinite():
    with pytest.raises(ConfigError, match="cannot hold a table's 70000"):
        stored_as(np.array([[1, -70000]], np.float32), "fp16")


@pytest.mark.parametrize(
    ("format", "precision", "further"),
    [
        ("onnx", "int8", NARROW),
        ("onnx", "fp16", SHARED),
        ("torch", "int8", SHARED),
        ("savedmodel", "int8", NARROW),
        ("savedmodel", "fp16", SHARED),
    ],
)
def test_an_export_holds_the_rounded_tables_and_no_others(tmp_path, format, precision, further):
    train(run := tmp_path / "run", SMALL | further)
    job, tensors = job_of(SMALL | further), saved_tensors(run)
    tables = {f"embeddings.{at}" for at in range(len(job.features.table_sizes))}
    rounded = tensors | {name: restored(tensors[name], precision) for name in tables}
    batch = job.eval.take(np.arange(50))
    batch["ids"][0], batch["ids"][1, 0] = -1, job.features.vocab_sizes[0] - 1
    wanted, exact = (
        expit(oracle.logits(by_feature(each, job.features), batch, job.features, job.config.model))
        for each in (rounded, tensors)
    )
    found = exported_probabilities(run, format, batch, precision=precision)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-6)
    np.testing.assert_allclose(found, exact, rtol=0, atol=2e-3)

    files = [file for file in (tmp_path / format).rglob("*") if file.is_file()]
    most = {"int8": 0.4, "fp16": 0.55}[precision] * sum(tensors[name].nbytes for name in tables)
    assert sum(file.stat().st_size for file in files) < most
    if format == "onnx":
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
        onnxruntime.InferenceSession(tmp_path / format / "model.onnx", options)
        assert (tmp_path / "optimized.onnx").stat().st_size < most


@pytest.mark.slow
def test_int8_costs_little_auc_on_real_rows(criteo, tmp_path):
    train(
        run := tmp_path / "run", {"data.format": "tsv", "data.train": criteo / "kaggle-train.tsv"}
    )
    assert command("export", run, format="torch", precision="int8", output=tmp_path / "out") == 0
    rows = [line.split("\t") for line in (criteo / "kaggle-valid.tsv").read_text().splitlines()]
    inputs = Encoder(tmp_path / "out").encode([row[1:] for row in rows])
    model = torch.export.load(tmp_path / "out" / "model.pt2").module()
    scores = (
        predicted(run, criteo / "kaggle-valid.tsv", tmp_path),
        model(*map(torch.from_numpy, inputs.values())),
    )
    exact, rounded = (roc_auc_score([int(row[0]) for row in rows], each) for each in scores)
    assert exact > 0.74
    assert abs(exact - rounded) < 0.0005
