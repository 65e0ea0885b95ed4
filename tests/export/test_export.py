import importlib.util
import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import ranking
from ranking.export.description import write_description
from ranking.export.encode import Encoder
from ranking.scoring.run import TrainedRun
from tests.support import logs, runs
from tests.support.scoring import (
    DENSE,
    NAMES,
    SPARSE,
    close,
    command,
    encoded,
    exported_encoder,
    raw,
    trained,
)

# Follows each export's README, with as many rows at once as it is told.
OUTSIDER = """
import json, re, sys
sys.modules["ranking"] = None
results = {}
for folder, rows in json.load(sys.stdin).items():
    sys.modules.pop("encode", None)
    sys.path.insert(0, folder)
    code = re.search("```python(.*)```", open(f"{folder}/README.md").read(), re.DOTALL)[1]
    encode, load, call = re.match(r"(?s)(.*encode\\(rows\\))(.*)\\n(.+)\\n", code).groups()
    names = {"folder": folder}
    exec(load, names)
    results[folder] = []
    for names["rows"] in (rows[:1], rows[1:3], rows[3:]):
        exec(f"{encode}\\n{call}", names)
        results[folder] += list(map(float, names["probability"]))
print(json.dumps(results))
"""
SIZES = {"features.num_dense": DENSE, "features.num_sparse": SPARSE}


class OwnModel(torch.nn.Linear):
    def __init__(self, num_dense, num_sparse, embedding_dim):
        super().__init__(num_dense + num_sparse * embedding_dim, 1)

    def forward(self, dense, embeddings):
        return super().forward(torch.cat([dense, embeddings.flatten(1)], dim=1))


def table_of(rows):
    return pa.table(dict(zip(NAMES, zip(*rows, strict=True), strict=True)))


def with_bags(rows):
    """Of 0 to 3 ids."""
    ids = np.random.default_rng(0).integers(0, 100, (len(rows), SPARSE, 4)).tolist()
    return [
        [*row[: 1 + DENSE], *(bag[: bag[3] % 4] for bag in bags)]
        for row, bags in zip(rows, ids, strict=True)
    ]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    logs.write_tsv(folder / "raw.tsv", raw(400))
    logs.write_tsv(folder / "ids.tsv", encoded(400))
    pq.write_table(table_of(with_bags(encoded(400))), folder / "bags.parquet")
    return folder


@pytest.fixture(scope="module")
def run(home):
    settings = {
        "features.min_count": 2,
        "features.multi_hot_sizes": [2, 1, 3, 1],
        "model.embedding_dim": [4, 2, 3, 4],
        "model.batch_norm": True,
        "model.dropout": 0.3,
    }
    return trained(home / "run", home / "raw.tsv", settings)


@pytest.mark.processes
def test_each_format_of_either_frameworks_run_predicts_without_this_package(run, home, monkeypatch):
    settings = {"framework": "keras", "model.name": "deepfm", "features.dense_as": "tokens"}
    keras_run = trained(home / "keras", home / "bags.parquet", settings | {"model.pooling": "sum"})
    bags = with_bags(encoded(40, seed=1))
    bags[0][-1], bags[5][-1] = [], [7, 1000, 8, 9, 10]  # longer than any so far, and one too large
    rows, expected = {}, {}
    for source, new in ((run, raw(40, seed=1)), (keras_run, bags)):
        for format in ("savedmodel", "onnx", "torch"):
            folder = str(home / f"{source.name}-{format}")
            assert command("export", source, format=format, output=home / "draft") == 0
            shutil.move(home / "draft", folder)
            rows[folder] = [row[1:] for row in new]
            expected[folder] = ranking.load(source).predict(table_of(new))
        # The second is written as a model over 2 GB is.
        monkeypatch.setattr("ranking.export.torch_formats._MOST_INLINE_BYTES", 0)
    assert [file.parent.name for file in home.glob("*/model.onnx.data")] == ["keras-onnx"]
    outsider = [sys.executable, "-I", "-c", OUTSIDER]
    done = subprocess.run(outsider, input=json.dumps(rows), capture_output=True, text=True, cwd="/")
    assert done.returncode == 0, done.stderr
    for folder, values in json.loads(done.stdout).items():
        wanted = expected.pop(folder)
        assert wanted.std() > 0.01
        np.testing.assert_allclose(values, wanted, rtol=0, atol=2e-6, err_msg=folder)
    assert not expected


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ("raw.tsv", {"dense_transform": "signed_log", "dense_as": "both"}),
        ("raw.tsv", {"multi_hot_sizes": 3, "multi_hot_expansion": "random", "vocab_sizes": 77}),
        ("ids.tsv", {"multi_hot_sizes": [3, 1, 2, 4], "multi_hot_expansion": "mlperf"}),
        ("ids.tsv", {"vocab_sizes": 7, "wrap_ids": True, "dense_transform": "log_plus_3"}),
        ("ids.tsv", {"min_count": 2, "dense_as": "both"}),
        ("raw.tsv", {"shared_table_rows": 99, "multi_hot_sizes": 2, "dense_as": "both"}),
        ("ids.tsv", {"shared_table_rows": 99}),
    ],
)
def test_the_encoder_beside_an_export_is_the_runs(home, tmp_path, data, settings):
    features = {f"features.{name}": value for name, value in settings.items()}
    stored = TrainedRun.open(trained(tmp_path / "run", home / data, features))
    rows = raw(60, seed=2) if data == "raw.tsv" else encoded(60, seed=2, table=130)
    rows[0][1:] = ["NA", "260.0", "1e30", "null", "260.0", "-1", "0012"]
    if data == "raw.tsv":
        rows[1][1:] = ["-2.5", "true", "-1", "München", "ABCDEF0123456789a", "0000BEEF", "-7"]
    source = runs.source_of(logs.write_tsv(tmp_path / "new.tsv", rows), SIZES)
    encoding = stored.encoding.with_bag_tables(stored.folder)
    batch = encoding.encode(source.read(0, len(rows)), np.arange(len(rows)))
    write_description(stored, "onnx", tmp_path)
    inputs = Encoder(tmp_path).encode([row[1:] for row in rows])
    np.testing.assert_array_equal(inputs["ids"], batch["ids"], strict=True)
    np.testing.assert_allclose(inputs["dense"], batch["dense"], atol=1e-6, rtol=1e-6, strict=True)


def test_the_encoder_takes_requests_as_the_run_does(home, tmp_path):
    run = trained(tmp_path / "run", home / "raw.tsv")
    score, model = exported_encoder(run, tmp_path / "export"), ranking.load(run)
    texts = ["f" * 15, "F" * 16, "0" * 17, "1e5", "a\0b", "\0", " 7", "g", "٣", "NA", 10**15, -5]
    requests = [{"I1": len(str(cell)), "C2": cell, "other": 1} for cell in texts]
    requests += [{"I2": number} for number in ("007", "1" * 16, "1e3", " ", 2.5, True, 10**40)]
    for given in (requests, requests[:6], requests[-3:], *([one] for one in requests)):
        close(score(given), model.predict(given))
    assert Encoder(tmp_path / "export").encode([])["ids"].shape == (0, SPARSE)
    for bad, words in (
        ({"country": "no"}, "none of the model's columns"),
        ({"I1": 1, "c2": "a"}, "no column 'c2', and 'C2' is absent"),
        ({"C0": "a", "C1": "b"}, "no column 'C0'"),
        ({"I1": "ff"}, "could not convert"),
        ({"C1": ["a", "b"]}, "has 2 ids; the model takes 1"),
    ):
        with pytest.raises(ValueError, match=words):
            score([bad])


def test_a_users_model_is_exported_in_its_own_framework_only(home, tmp_path, capsys):
    run = trained(tmp_path / "run", home / "raw.tsv", {"model._target_": f"{__name__}.OwnModel"})
    assert command("export", run, format="savedmodel", output=tmp_path / "out") == 2
    assert "Use format=onnx or torch" in capsys.readouterr().err
    assert command("evaluate", run, framework="keras") == 2
    assert "is written in torch" in capsys.readouterr().err
    assert command("export", run, format="torch", output=tmp_path / "out") == 0
    inputs = Encoder(tmp_path / "out").encode([row[1:] for row in raw(9)])
    module = torch.export.load(tmp_path / "out" / "model.pt2").module()
    values = module(*map(torch.from_numpy, inputs.values()))
    np.testing.assert_allclose(values, ranking.load(run).predict(table_of(raw(9))), atol=2e-6)


def test_only_an_earlier_export_is_replaced_and_only_by_a_whole_one(
    run, tmp_path, monkeypatch, capsys
):
    def refusal(status, output, format="torch"):
        assert command("export", run, format=format, output=output) == status
        return capsys.readouterr().err

    def fail(run, folder, precision):
        (folder / "model.pt2").write_text("half")
        raise RuntimeError("no room")

    out = tmp_path / "out"
    out.mkdir()
    (out / "model.onnx").write_text("earlier")
    assert "holds other files" in refusal(2, out)
    assert "is a file" in refusal(2, out / "model.onnx")
    assert "part of the run" in refusal(2, run / "checkpoints" / "new")
    assert "savedmodel or onnx or torch" in refusal(2, out, "pickle")
    write_description(TrainedRun.open(run), "onnx", out)
    before = {file.name: file.read_bytes() for file in out.iterdir()}
    with monkeypatch.context() as patch:
        patch.setattr("ranking.export.torch_formats.write_torch", fail)
        assert "no room" in refusal(1, out) + refusal(1, tmp_path / "new")
        patch.setattr(importlib.util, "find_spec", lambda name: name != "onnxscript" or None)
        assert "Install onnx and onnxscript" in refusal(2, out, "onnx")
    assert list(tmp_path.iterdir()) == [out]
    assert {file.name: file.read_bytes() for file in out.iterdir()} == before
    assert command("export", run, format="torch", output=out) == 0
    assert {file.name for file in out.iterdir()} == before.keys() ^ {"model.onnx", "model.pt2"}
