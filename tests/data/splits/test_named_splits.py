"""Downloads whose files are called train, valid and test."""

import json
import os

import numpy as np
import pytest
import ray

from ranking.cluster.shared_files import SharedFiles
from ranking.core.errors import ConfigError, DataError
from ranking.core.system.storage import Location
from ranking.data.prepared.reading import find_input
from ranking.data.scan.split_names import by_split
from ranking.data.splits.splits import open_splits
from tests.support import logs
from tests.support.archives import files_under, write_archive
from tests.support.commands import run_command
from tests.support.runs import SMALL_MODEL, assert_same_weights, config_of, train

COUNTS = {"features.num_dense": 2, "features.num_sparse": 3}
ROWS = logs.raw_rows(700, num_dense=2, num_sparse=3)
PARTS = {"train": ROWS[:400], "valid": ROWS[400:600], "test": ROWS[600:]}
BARS = {
    f"{name}.csv": logs.as_text([logs.header(2, 3), *rows], ",").encode()
    for name, rows in PARTS.items()
}
KAGGLE = {
    "readme.txt": b"Display Advertising Challenge\n",
    "test.txt": logs.as_text(row[1:] for row in PARTS["test"]).encode(),
    "train.txt": logs.as_text(PARTS["train"]).encode(),
}
TRAINING = SMALL_MODEL | COUNTS | {"data.format": "auto", "trainer.global_batch_size": 100}
HERE = "cluster.num_workers=0"


def saved(path, members, kind):
    if kind != "folder":
        return write_archive(path, members, kind)
    path.mkdir()
    for name, content in members.items():
        (path / name).write_bytes(content)
    return path


def splits_of(settings):
    return open_splits(config_of(COUNTS | {"data.format": "auto"} | settings))


def sizes(splits):
    return tuple(split and split.source.rows for split in (splits.train, splits.eval, splits.test))


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("train_data.bin val_data.bin test_data.bin", "train eval test"),
        ("test/frappe.train.csv test/frappe.validation.csv", "train eval"),
        ("ab_test_train.csv ab_test_valid.csv", "train eval"),
        ("train/ab_test_0.csv Test/ab_test_0.csv", "train test"),
        ("split=train/a split=test/a", "train test"),
        ("trainSet.csv testset.csv extra.csv", "train test train"),
        ("day_0 day_1 test.csv", "train train train"),
        ("test_0.csv test_1.csv", "train train"),
        ("group=control/a group=test/a", "train train"),
        ("latest.csv contest.csv ab_test.csv values.csv", "train train train train"),
    ],
)
def test_what_names_say(names, splits):
    files = [Location(f"/test/{name}") for name in names.split()]
    found = {file: split for split, its in by_split(files).items() for file in its}
    assert [found[file] for file in files] == splits.split()


@pytest.mark.parametrize("kind", ["zip", "tar.gz", "folder"])
def test_each_file_gets_its_part(tmp_path, kind):
    splits = splits_of({"data.train": saved(tmp_path / "bars", BARS, kind)})
    for split, rows in zip((splits.train, splits.eval, splits.test), PARTS.values(), strict=True):
        tokens = split.source.read(0, split.source.rows).tokens
        np.testing.assert_array_equal(tokens, logs.parse_rows(rows, 2)[2].ravel())
    kaggle = splits_of({"data.train": saved(tmp_path / "kaggle", KAGGLE, kind)})
    assert sizes(kaggle) == (360, 40, None)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"data.train": "a.zip/*.csv"}, (400, 200, 100)),
        ({"data.train": "a.zip/train.csv"}, (360, 40, None)),
        ({"data.train": ["a.zip/train.csv", "a.zip/valid.csv"]}, (540, 60, None)),
        ({"data.train": "a.zip/train.csv", "data.eval": "a.zip"}, (400, 200, None)),
        ({"data.train": "a.zip/train.csv", "data.test": "a.zip"}, (360, 40, 100)),
        ({"data.eval": "a.zip/test.csv"}, (400, 100, None)),
        ({"data.eval_rows": 50}, (350, 50, 100)),
        ({"data.eval_fraction": 0}, (400, None, 100)),
        ({"data.test_fraction": 0.1}, (360, 200, 40)),
        ({"data.max_eval_rows": 30}, (400, 30, 30)),
    ],
)
def test_keys_say_otherwise(tmp_path, monkeypatch, settings, expected):
    monkeypatch.chdir(write_archive(tmp_path / "a.zip", BARS).parent)
    assert sizes(splits_of({"data.train": "a.zip"} | settings)) == expected


@pytest.mark.parametrize(
    ("path", "splits", "names"),
    [
        ("a.zip", ["eval"], "valid"),
        ("a.zip", ["test"], "test"),
        ("a.zip", ["train", "eval"], "test train valid"),
        ("a.zip/t*", ["eval"], "test train"),
    ],
)
def test_what_is_scored_and_inspected(tmp_path, path, splits, names):
    write_archive(tmp_path / "a.zip", BARS)
    files, _ = find_input(tmp_path / path, "input", splits)
    assert [file.name for file in files] == [f"{name}.csv" for name in names.split()]


def test_a_plain_folder_is_predicted_whole_and_a_resumed_run_keeps_its_files(tmp_path):
    folder, run = saved(tmp_path / "bars", BARS, "folder"), tmp_path / "run"
    first = train(run, TRAINING | {"data.train": sorted(folder.iterdir())})
    resumed = train(run, TRAINING | {"data.train": folder, "resume": True, "trainer.epochs": 2})
    assert (first["train"]["rows"], resumed["train"]["rows"]) == (630, 1260)
    run_command("predict", f"model_dir={run}", f"input={folder}", f"output={tmp_path}/p.csv", HERE)
    assert len((tmp_path / "p.csv").read_text().splitlines()) == 1 + len(ROWS)


def test_only_an_archives_own_unpacked_copy_stands_for_it(tmp_path):
    members = {"data.csv": BARS["train.csv"]}
    write_archive(tmp_path / "day2.zip", members)
    for folder in ("day1", "day2"):
        saved(tmp_path / folder, members, "folder")
        assert sizes(splits_of({"data.train": tmp_path})) == (720, 80, None)


def test_refusals(tmp_path):
    held_out = write_archive(tmp_path / "a", {n: BARS[n] for n in ("valid.csv", "test.csv")})
    with pytest.raises(ConfigError, match=f"data.train: .* all the files of {held_out} are held"):
        splits_of({"data.train": held_out})
    faulty = write_archive(tmp_path / "b", BARS | {"test.csv": BARS["test.csv"] + b"1,2\n"})
    with pytest.raises(DataError, match=r"(?s)b/test.csv, line 102.*By its name, test.csv was"):
        splits_of({"data.train": faulty})


def test_a_replaced_archive_stops_the_run(tmp_path):
    splits = splits_of({"data.train": write_archive(tmp_path / "a.zip", BARS)})
    splits.check_unchanged()
    os.utime(tmp_path / "a.zip", (1, 1))
    with pytest.raises(DataError, match=r"a.zip/train.csv has changed"):
        splits.check_unchanged()


@pytest.mark.parametrize(("members", "kind"), [(BARS, "zip"), (KAGGLE, "tar.gz")])
def test_every_command_takes_an_archive(tmp_path, members, kind):
    archive, run = write_archive(tmp_path / "data", members, kind), tmp_path / "run"
    settings = TRAINING | {"data.train": archive, "trainer.epochs": 2}
    train(run, settings | {"trainer.epochs": 1})
    metrics = train(run, settings | {"resume": True})
    train(tmp_path / "plain", settings | {"data.train": saved(tmp_path / "f", members, "folder")})
    assert_same_weights(run, tmp_path / "plain")

    run_command("evaluate", f"model_dir={run}", f"output={tmp_path}/again.json", HERE)
    again = json.loads((tmp_path / "again.json").read_text())
    assert again["auc"] == pytest.approx(metrics["eval"]["auc"])
    scoring = (f"model_dir={run}", f"input={archive}", HERE)
    run_command("predict", *scoring, f"output={tmp_path}/scores.csv")
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 1 + len(PARTS["test"])
    counts = [f"{key}={value}" for key, value in COUNTS.items()]
    with pytest.raises(ConfigError, match="is also input"):
        run_command("inspect", f"input={archive}", f"output={archive}", *counts)

    run_command("prepare", f"input={archive}", f"output={tmp_path}/prepared", HERE, *counts)
    packed = write_archive(tmp_path / "prepared.zip", files_under(tmp_path / "prepared"))
    for prepared in (tmp_path / "prepared", packed):
        splits = splits_of({"data.train": prepared})
        assert splits.is_prepared
        assert sizes(splits) == ((400, 200, None) if members is BARS else (360, 40, None))


def test_a_ray_task_reads_an_archive(tmp_path, ray_cluster):
    archives = [write_archive(tmp_path / kind, BARS, kind) for kind in ("zip", "tar.gz")]
    source = splits_of({"data.train": archives}).train.source
    rows = ray.get(ray.remote(lambda: source.read(0, 800)).remote())
    np.testing.assert_array_equal(rows.tokens, logs.parse_rows(2 * PARTS["train"], 2)[2].ravel())
    read = SharedFiles.of({"data.train": source}, {}, None).read
    assert {file.path for file, key in read.items() if key == "data.train"} == {*map(str, archives)}
    assert sum(file.exists() for file, key in read.items() if key == "data.cache_dir") == 4
