"""A run knows the code, the rows and the settings that it was made from."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

import ranking
from ranking import ConfigError, DataError, cli
from ranking.core.config.declaration import declaration_of
from ranking.data.scan import scan
from ranking.data.splits.splits import open_splits
from ranking.data.splits.warnings import split_warnings
from tests.support import logs, runs
from tests.support.paths import FORKED_WORKERS, ROOT
from tests.support.scoring import SMALL, command, raw, trained
from tests.support.tables import table_of

SIZES = ["features.num_dense=3", "features.num_sparse=4", "cluster.num_workers=0"]
OWN_CODE = """
import torch

class Net(torch.nn.Module):
    def __init__(self, num_dense, num_sparse, embedding_dim):
        super().__init__()
        self.out = torch.nn.Linear(num_sparse * embedding_dim, 1)

    def forward(self, dense, embeddings):
        return self.out(embeddings.flatten(1))

def halved(batch):
    return {"dense": batch["dense"] / 2}
"""


@pytest.fixture
def data(tmp_path):
    return logs.write_tsv(tmp_path / "rows.tsv", raw(600))


def flip_a_token(file, keeps_time=True):
    """The file keeps its size, and stays a sound one."""
    before, lines = file.stat(), file.read_bytes().split(b"\n")
    lines[300] = lines[300][:-1] + (b"1" if lines[300].endswith(b"0") else b"0")
    file.write_bytes(b"\n".join(lines))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns + (not keeps_time)))


def replaces_the_data(batch):
    flip_a_token(Path(os.environ["REPLACED"]), keeps_time=False)
    return {}


@pytest.mark.parametrize(
    "change",
    [
        {"data.collate_fn": None},
        {"trainer.label_smoothing": 0.1},
        {"optimizer.dense.l2": 0.1},
        {"optimizer.embedding.l2": 0.1},
    ],
)
def test_a_resume_refuses_another_function_or_loss(data, tmp_path, change):
    settings = {"data.collate_fn": "tests.support.scoring.without_dense"}
    trained(tmp_path / "run", data, settings)
    with pytest.raises(ConfigError, match=f"{next(iter(change))}: was "):
        trained(tmp_path / "run", data, settings | change | {"resume": True})


@pytest.mark.parametrize("more_steps", [0, 4])
def test_the_best_is_counted_anew_on_other_evaluation_rows(data, tmp_path, more_steps):
    flipped = [[str(1 - int(row[0])), *row[1:]] for row in raw(600)]
    settings = {"trainer.eval_every": 2, "trainer.patience": 9, "data.eval": str(data)}
    run = trained(tmp_path / "run", data, settings)
    old_best = json.loads((run / "metrics.json").read_text())["eval"]["auc"]

    other = {"data.eval": str(logs.write_tsv(tmp_path / "other.tsv", flipped)), "resume": True}
    for _ in ("changed", "then unchanged"):
        trained(run, data, settings | other | {"trainer.max_steps": 6 + more_steps})
        metrics = json.loads((run / "metrics.json").read_text())
        assert metrics["eval"]["auc"] < 0.5 < old_best
        assert metrics["best_step"] == metrics["checkpoint_step"] == (8 if more_steps else 6)
        best = ranking.load(run, checkpoint="best")._run.checkpoint
        assert best.manifest["auc"] == pytest.approx(metrics["eval"]["auc"])


def test_data_that_is_replaced_stops_the_run_before_it_saves(data, tmp_path, monkeypatch, capsys):
    run, function = trained(tmp_path / "run", data), f"{__name__}.replaces_the_data"
    monkeypatch.setenv("REPLACED", str(data))
    with pytest.raises(DataError, match=r"rows\.tsv has changed"):
        trained(tmp_path / "other", data, {"data.collate_fn": function})
    assert not list(tmp_path.glob("other/checkpoints/*")) + list(tmp_path.glob("other/metrics*"))
    for name in ("evaluate", "predict"):
        output = tmp_path / "out.csv"
        assert command(name, run, f"data.collate_fn={function}", input=data, output=output) == 2
        assert "has changed" in capsys.readouterr().err
        assert not output.exists()


def test_an_edit_is_found_though_the_size_and_the_time_are_kept(data):
    source = runs.source_of(data, SMALL)
    flip_a_token(data)
    assert len(source.read(512, 600)) == 88
    with pytest.raises(DataError, match="has changed since it was scanned"):
        source.read(290, 310)


def test_an_edited_shard_stops_the_run_until_prepare_mends_it(data, tmp_path):
    words = ["prepare", f"input={data}", f"output={tmp_path}/shards", "format=tsv", *SIZES]
    assert cli.main(words) == 0
    flip_a_token(tmp_path / "shards/train/part-00000.tsv")
    with pytest.raises(DataError, match="repeat the prepare command"):
        trained(tmp_path / "run", tmp_path / "shards")
    assert cli.main(words) == 0
    trained(tmp_path / "run", tmp_path / "shards", {"resume": True})


def test_a_parquet_shard_is_checked_by_its_rows(data, tmp_path):
    assert cli.main(["prepare", f"input={data}", f"output={tmp_path}/shards", *SIZES]) == 0
    shard, manifest = (
        tmp_path / "shards/train/part-00000.parquet",
        tmp_path / "shards/manifest.json",
    )
    table, size = pq.read_table(shard), shard.stat().st_size
    pq.write_table(table.set_column(0, "label", table["label"][::-1]), shard)
    manifest.write_text(manifest.read_text().replace(str(size), str(shard.stat().st_size)))
    with pytest.raises(DataError, match="has changed since"):
        trained(tmp_path / "run", tmp_path / "shards")


def test_where_only_first_rows_are_scanned_a_newer_file_gets_a_warning(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(scan, "_SAMPLE_ROWS", 64)
    monkeypatch.setattr(scan, "_MIN_SAMPLE_ROWS_PER_FILE", 64)
    pq.write_table(table_of(raw(600), num_dense=3), data := tmp_path / "rows.parquet")
    whole = trained(tmp_path / "whole", data)
    assert cli.main(["train", "--from", str(whole), f"run_dir={whole}", "resume=true"]) == 0

    run = trained(tmp_path / "run", data, {"features.vocab_sizes": 50})
    for is_newer in (False, True):
        capsys.readouterr()
        assert command("evaluate", run) == 0
        trained(run, data, {"features.vocab_sizes": 50, "resume": True})
        assert "".join(capsys.readouterr()).count("was written after") == 2 * is_newer
        data.touch()


def test_an_edited_shard_of_version_1_is_found_too(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/v1/prepared-tsv", tmp_path / "shards")
    shard = folder / "train/part-00000.tsv"
    text = shard.read_text()
    shard.write_text(str(1 - int(text[0])) + text[1:])
    with pytest.raises(DataError, match="has changed since it was prepared"):
        runs.job_of({"data.format": "tsv", "data.train": folder})


def test_a_checkpoints_attachment_is_checked(data, tmp_path, capsys):
    run = trained(tmp_path / "run", data, {"features.min_count": 2})
    (file,) = run.glob("checkpoints/*/_vocabulary.safetensors")
    file.write_bytes(file.read_bytes().replace(b" ", b"\n", 1) + b" ")
    assert command("evaluate", run) == 2
    assert f"{file} is damaged: its checksum is wrong" in capsys.readouterr().err
    with pytest.raises(DataError, match="checksum is wrong"):
        trained(run, data, {"features.min_count": 2, "resume": True})


def overlap_warnings(tmp_path, trained_on, scored, key="data.eval"):
    files = {"data.train": logs.write_tsv(tmp_path / "a", trained_on), "data.eval_fraction": 0}
    files |= {key: logs.write_tsv(tmp_path / "b", scored), "data.format": "tsv"}
    warnings = split_warnings(open_splits(runs.config_of(SMALL | files)))
    return [text for text in warnings if "flatter" in text]


@pytest.mark.parametrize("key", ["data.eval", "data.test"])
@pytest.mark.parametrize(
    "chosen",
    [slice(None), slice(-2000, None), slice(-10, None), slice(5000, 6000), slice(3, None, 17)],
    ids=["all", "tail", "short tail", "middle", "sample"],
)
def test_scored_rows_that_are_trained_on_get_a_warning(tmp_path, key, chosen):
    rows = raw(20_000)
    (warning,) = overlap_warnings(tmp_path, rows, rows[chosen], key)
    assert warning.startswith("test rows" if key == "data.test" else "evaluation rows")


@pytest.mark.parametrize("values", [2, 4, 8, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_rows_that_repeat_by_nature_get_none(tmp_path, values, seed):
    cells = np.random.default_rng(seed).integers(0, [2, 1, 1, *[values] * 5], (7000, 8))
    rows = cells.astype(str).tolist()
    assert not overlap_warnings(tmp_path, rows[:5000], rows[5000:])


def test_a_held_out_tail_that_repeats_the_training_rows_gets_one(tmp_path):
    data = logs.write_tsv(tmp_path / "twice.tsv", raw(1000) + raw(1000)[:200])
    splits = open_splits(runs.config_of(SMALL | {"data.format": "tsv", "data.train": data}))
    assert any("held-out rows repeat" in text for text in split_warnings(splits))


def settings_of(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text()) | {"run_dir": None}


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("rows.tsv", {"model.name": "finalmlp", "seed": 3, "features.min_count": 2}),
        (None, {"data.max_rows": 500, "features.min_count": 2, "features.multi_hot_sizes": 2}),
    ],
)
def test_from_repeats_a_run_in_any_folder(data, tmp_path, monkeypatch, source, settings):
    monkeypatch.chdir(tmp_path)
    run = trained(tmp_path / "run", source, settings)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert cli.main(["train", "--from", "../run"]) == 0
    (again,) = Path("runs").iterdir()
    assert settings_of(again) == settings_of(run)
    runs.assert_same_weights(again, run)

    assert cli.main(["train", "seed=9", f"--from={run}", "model=dlrm", "run_dir=changed"]) == 0
    expected = settings_of(run) | {"seed": 9}
    of_the_first = declaration_of(expected["model"]["name"]).types
    shared = {key: value for key, value in expected["model"].items() if key not in of_the_first}
    expected["model"] = shared | {"name": "dlrm", "self_interaction": False}
    assert settings_of("changed") == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--config-dir", "{run}", "--config-name", "config"], "ranking train --from"),
        (["--config-dir={run}"], "ranking train --from"),
        (["--from", "{run}/checkpoints"], "is not a run"),
        (["--from"], "needs one run"),
    ],
)
def test_a_run_is_never_passed_over_for_the_defaults(data, tmp_path, capsys, words, message):
    run = trained(tmp_path / "run", data)
    assert cli.main(["train", *(word.format(run=run) for word in words)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.processes
def test_code_in_the_current_folder_is_found_and_announced(data, tmp_path):
    def ranking_in(folder, *words):
        # As the installed script, which does not have the current folder on its path.
        done = subprocess.run(
            [sys.executable, "-P", "-m", "ranking", *words],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{FORKED_WORKERS}"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    (code := tmp_path / "code").mkdir()
    (code / "mine.py").write_text(OWN_CODE)
    own = [
        "model._target_=mine.Net",
        "data.collate_fn=mine.halved",
        "data=tsv",
        f"data.train={data}",
    ]
    ranking_in(code, "train", *own, *SIZES, "run_dir=run")
    assert "model._target_=mine.Net" in ranking_in(code, "evaluate", "model_dir=run")
    again = ["--from", "code/run", "run_dir=again", "cluster.num_workers=1"]
    assert "data.collate_fn=mine.halved" in ranking_in(tmp_path, "train", *again)
    runs.assert_same_weights(tmp_path / "again", code / "run", 1e-5)


def test_trust_code_false_refuses_before_any_import(data, tmp_path, monkeypatch, capsys):
    plain = trained(tmp_path / "plain", data)
    assert command("evaluate", plain, trust_code="false") == 0
    run = trained(
        tmp_path / "run", data, {"data.collate_fn": "tests.support.scoring.without_dense"}
    )
    with pytest.warns(UserWarning, match=r"names code.*tests.support.scoring.without_dense"):
        ranking.load(run)

    config = run / "config.yaml"
    config.write_text(
        config.read_text().replace("tests.support.scoring.without_dense", "planted.run")
    )
    (tmp_path / "planted.py").write_text("open('imported', 'w')")
    monkeypatch.chdir(tmp_path)
    for name, keys in {
        "evaluate": {},
        "predict": {"input": data, "output": "out.csv"},
        "export": {"format": "torch", "output": "export"},
    }.items():
        assert command(name, run, trust_code="false", **keys) == 2
        assert "data.collate_fn=planted.run" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="trust_code"):
        ranking.load(run, trust_code=False)
    assert not (tmp_path / "imported").exists()
