"""A column is known by its name, and by its position only where that leaves no doubt."""

import json

import numpy as np
import pandas as pd
import pytest

import ranking
from ranking import ConfigError, DataError, cli
from ranking.data.scan import scan
from tests.support import logs, runs
from tests.support.scoring import command, evaluated, predicted, trained

SIZES = {"features.num_dense": 1, "features.num_sparse": 2}
DEFAULT_COUNTS = {"features.num_dense": 13, "features.num_sparse": 26}
KEYS = SIZES | {"data.dense_columns": ["age"], "data.sparse_columns": ["city", "zip"]}
SWAPPED = KEYS | {"data.sparse_columns": ["zip", "city"]}


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    zips = random.integers(10, 20, 200)
    columns = {"label": zips % 2, "age": random.integers(0, 2, 200)}
    return pd.DataFrame(columns | {"city": random.choice(["oslo", "lima"], 200), "zip": zips})


@pytest.fixture
def saved(tmp_path):
    def save(frame, name="rows.csv", header=True):
        if name.endswith(".parquet"):
            frame.to_parquet(tmp_path / name)
        else:
            frame.to_csv(tmp_path / name, index=False, header=header)
        return tmp_path / name

    return save


def same(left, right):
    np.testing.assert_array_equal(left, right)


def prepare(data, folder, settings):
    words = [f"{key}={value}".replace("'", "") for key, value in settings.items()]
    return cli.main(
        ["prepare", f"input={data}", f"output={folder}", "cluster.num_workers=0", *words]
    )


def test_names_travel_through_prepare_to_scoring_and_the_export(frame, saved, tmp_path):
    data = saved(frame)
    assert prepare(data, tmp_path / "shards", SWAPPED) == 0
    run = trained(tmp_path / "run", tmp_path / "shards", SIZES | {"data.eval": str(data)})
    expected = predicted(run, tmp_path / "shards", tmp_path)
    same(predicted(run, data, tmp_path), expected)
    same(ranking.load(run).predict(frame[["zip", "age", "city"]]), expected)
    on_shards = evaluated(run, tmp_path, f"input={tmp_path / 'shards'}")
    assert evaluated(run, tmp_path) == pytest.approx(on_shards)
    assert command("export", run, format="torch", output=tmp_path / "export") == 0
    columns = json.loads((tmp_path / "export" / "encoding.json").read_text())["columns"]
    assert columns == {"dense": ["age"], "sparse": ["zip", "city"]}


def test_shards_with_other_columns_are_not_scored_or_joined(frame, saved, tmp_path):
    sized = {"features.vocab_sizes": 50}
    assert prepare(saved(frame), tmp_path / "one", KEYS | sized) == 0
    assert prepare(saved(frame), tmp_path / "two", SWAPPED | sized) == 0
    run = trained(tmp_path / "run", tmp_path / "one", SIZES)
    assert command("evaluate", run, input=tmp_path / "two") == 2
    with pytest.raises(DataError, match="columns: "):
        trained(tmp_path / "a", tmp_path / "one", SIZES | {"data.eval": str(tmp_path / "two")})
    with pytest.raises(ConfigError, match=r"features\.columns"):
        trained(tmp_path / "b", tmp_path / "two", SIZES | {"init_from": str(run)})


def test_init_from_and_resume_keep_each_name_with_its_table(frame, saved, tmp_path):
    data, reordered = saved(frame), saved(frame.iloc[:, ::-1], "reordered.csv")
    first = {"init_from": str(trained(tmp_path / "first", data, KEYS))}
    with pytest.raises(DataError, match="has zip where training had city"):
        trained(tmp_path / "swapped", data, SWAPPED | first)
    expected = trained(tmp_path / "keyed", data, KEYS | first)
    runs.assert_same_weights(
        trained(tmp_path / "bare", reordered, DEFAULT_COUNTS | first), expected
    )

    nameless = trained(tmp_path / "nameless", saved(frame, "bare.csv", header=False), SIZES | first)
    same(predicted(nameless, reordered, tmp_path), predicted(expected, data, tmp_path))
    trained(
        tmp_path / "first", tmp_path / "bare.csv", SIZES | {"resume": True, "trainer.max_steps": 9}
    )
    same(*(predicted(tmp_path / "first", file, tmp_path) for file in (data, reordered)))
    with pytest.raises(ConfigError, match=r"data\.content"):
        trained(tmp_path / "first", data, SWAPPED | {"resume": True})


def test_a_scan_of_headers_alone_keeps_the_names(frame, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_SAMPLE_ROWS", 64)
    monkeypatch.setattr(scan, "_MIN_SAMPLE_ROWS_PER_FILE", 64)
    data = saved(frame, "rows.parquet")
    run = trained(tmp_path / "run", data, SIZES | {"features.vocab_sizes": 50})
    assert json.loads((run / "data.json").read_text())["train"]["sparse"] is None
    reordered = saved(frame[["label", "age", "zip", "city"]], "reordered.parquet")
    same(predicted(run, reordered, tmp_path), predicted(run, data, tmp_path))


def test_evaluation_files_go_by_name_though_keys_give_positions(frame, saved):
    files = {"data.train": saved(frame), "data.eval": saved(frame.iloc[:, ::-1], "other.csv")}
    positions = {"data.dense_columns": [1], "data.sparse_columns": [2, 3], "data.format": "tsv"}
    job = runs.job_of(SIZES | files | positions)
    runs.assert_same_batches(*([split.take(np.arange(200))] for split in (job.train, job.eval)))


def test_numbered_names_match_other_spellings_but_not_other_names(frame, saved, tmp_path):
    def named(*names):
        return frame.set_axis(["label", *names], axis=1)

    keys = SIZES | {"data.sparse_columns": ["C2", "C1"]}
    model = ranking.load(trained(tmp_path / "run", saved(named("I1", "C1", "C2")), keys))
    same(model.predict(named("int_0", "cat_0", "cat_1")), model.predict(named("I1", "C1", "C2")))
    in_one_list = {"I1": [1], "sparse": [["oslo", "12"]]}
    for others in (frame, named("I1", "C2", "C3"), in_one_list):
        with pytest.raises(DataError, match="lacks the training data's columns"):
            model.predict(others)
    with pytest.raises(DataError, match="columns age, city, zip"):
        ranking.load(trained(tmp_path / "own", saved(frame), KEYS)).predict(named("I1", "C1", "C2"))


def test_a_record_may_lack_a_feature_but_not_have_it_by_another_name(frame, saved, tmp_path):
    run = trained(tmp_path / "run", saved(frame), KEYS)
    lacking = logs.write_tfrecord(tmp_path / "a", [{"age": [1], "zip": [12]}])
    expected = ranking.load(run).predict({"age": [1], "zip": [12], "city": [None]})
    np.testing.assert_allclose(predicted(run, lacking, tmp_path), expected, atol=1e-6)
    renamed = logs.write_tfrecord(tmp_path / "b", [{"age": [1], "zip": [12], "town": [b"oslo"]}])
    assert command("predict", run, input=renamed, output=tmp_path / "out.csv") == 2


def test_a_column_that_training_passed_over_is_not_the_label(frame, saved, tmp_path, capsys):
    frame = frame.rename(columns={"label": "bought"}).assign(clicked=frame["age"])
    run = trained(tmp_path / "run", saved(frame), KEYS | {"data.label_column": "bought"})
    assert command("evaluate", run, input=saved(frame.drop(columns="bought"), "new.csv")) == 2
    assert "no label" in capsys.readouterr().err
    others = frame.drop(columns=["bought", "clicked"]).assign(click=0, target=1)
    assert command("evaluate", run, input=saved(others.drop(columns="target"), "new.csv")) == 2
    same(ranking.load(run).predict(others), ranking.load(run).predict(frame))


@pytest.mark.parametrize("last", ["spare", "weight"])
def test_positions_never_shift(frame, saved, tmp_path, capsys, last):
    frame = frame.assign(city=frame["zip"] % 3, last=np.arange(200) % 7 + 1)
    keys = SIZES | {
        "data.label_column": 0,
        "data.dense_columns": [1],
        "data.sparse_columns": [2, 3],
    }
    keys |= {"data.weight_column": 4} if last == "weight" else {}
    data = saved(frame, header=False)
    run = trained(tmp_path / "run", data, keys)
    expected = predicted(run, data, tmp_path)

    # The first feature is 0 or 1, so either the label or the last column may be the absent one.
    unlabelled = saved(frame.drop(columns="label"), "unlabelled.csv", header=False)
    assert command("predict", run, input=unlabelled, output=tmp_path / "out.csv") == 2
    assert "more than one way" in capsys.readouterr().err
    remedy = "data.dense_columns=[0]", "data.sparse_columns=[1,2]"
    same(predicted(run, unlabelled, tmp_path, *remedy), expected)
    same(predicted(run, saved(frame.iloc[:, 1:4], "bare.csv", header=False), tmp_path), expected)

    older = frame.assign(age=frame["age"] + 5)
    expected = predicted(run, saved(older, "older.csv", header=False), tmp_path)
    same(predicted(run, saved(older.iloc[:, 1:], "b.csv", header=False), tmp_path), expected)


@pytest.mark.parametrize("header", [False, True])
def test_positions_in_keys_hold_for_wider_files_and_other_names(frame, saved, header):
    keys = SIZES | {
        "data.label_column": 0,
        "data.dense_columns": [1],
        "data.sparse_columns": [2, 3],
    }
    wider = frame.assign(a="x", b="y").set_axis(list("klmnop"), axis=1)
    files = {"data.train": saved(frame, header=header), "data.eval": saved(wider, "b.csv", header)}
    job = runs.job_of(keys | files | {"data.format": "tsv"})
    runs.assert_same_batches(*([split.take(np.arange(200))] for split in (job.train, job.eval)))


def test_keys_cannot_move_a_known_column_beside_a_renamed_one(frame, saved, tmp_path):
    model = ranking.load(trained(tmp_path / "run", saved(frame), KEYS))
    with pytest.raises(DataError, match="has zip where training had city"):
        model.predict(frame.rename(columns={"city": "town"}), sparse_columns=["zip", "town"])


def test_files_with_and_without_names_train_and_evaluate_together(frame, saved, tmp_path, capsys):
    named, bare = str(saved(frame)), str(saved(frame[::-1], "bare.csv", header=False))
    run = trained(tmp_path / "run", named, KEYS | {"data.train": [named, bare]})
    assert evaluated(run, tmp_path)["rows"] == 40
    years = frame.assign(**{str(year): 0 for year in range(2010, 2016)})
    same(predicted(run, saved(years, "years.csv"), tmp_path), predicted(run, named, tmp_path))
    assert "had no names" not in "".join(capsys.readouterr())
    trained(tmp_path / "other", bare, SIZES | {"data.eval": named})
    assert "in this order: age, city, zip" in "".join(capsys.readouterr())
