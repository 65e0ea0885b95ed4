"""Click logs that are not Criteo's, from `inspect` to scoring."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest

import ranking
from ranking import DataError, cli
from ranking.data.splits.earlier_run import EarlierRun
from ranking.data.splits.splits import open_splits
from tests.support import logs
from tests.support.commands import run_command
from tests.support.runs import (
    SMALL_MODEL,
    assert_same_batches,
    batches_of,
    config_of,
    job_of,
    train,
)
from tests.support.shop_log import assert_read_as, read, saved, shop_frame, with_bags

HERE = ["cluster.num_workers=0", "trainer.max_steps=2"]
AVAZU = [
    *("hour", "C1", "banner_pos", "site_id", "site_domain", "site_category", "app_id"),
    *("app_domain", "app_category", "device_id", "device_ip", "device_model", "device_type"),
    *("device_conn_type", *(f"C{number}" for number in range(14, 22))),
]


def avazu_frame(rows=300):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"id": random.integers(0, 2**64, rows, np.uint64)})
    frame["click"] = random.integers(0, 2, rows)
    for name in AVAZU:
        values = random.integers(0, 4 if "type" in name or "pos" in name else 40, rows)
        is_hex = name.startswith(("site", "app", "device")) and "type" not in name
        frame[name] = [f"{n * 2654435761 % 2**32:08x}" for n in values] if is_hex else values
    return frame.assign(hour=frame.hour + 14102100)


def overrides_of(path, tmp_path, *keys):
    assert cli.main(["inspect", f"input={path}", f"output={tmp_path}/facts.json", *keys]) == 0
    return json.loads((tmp_path / "facts.json").read_text())["overrides"]


def trained_columns(tmp_path, overrides):
    assert cli.main(["train", *overrides, *HERE, f"run_dir={tmp_path}/run"]) == 0
    facts = json.loads((tmp_path / "run" / "data.json").read_text())["train"]
    return facts["label_column"], *([f["name"] for f in facts[k]] for k in ("dense", "sparse"))


def test_avazu_needs_one_key_and_no_hint_drops_columns(tmp_path, capsys):
    path = saved(avazu_frame(), tmp_path / "train.csv")
    for counts in ({}, {"features.num_dense": 0}):
        with pytest.raises(DataError, match=r"data\.sparse_columns=rest") as refusal:
            read(path, counts)
        assert "Change that" not in str(refusal.value)
    overrides = overrides_of(path, tmp_path)
    assert overrides == ["data=tsv", f"data.train={path}", "data.sparse_columns=rest"]
    assert f"ranking train {' '.join(overrides)}" in capsys.readouterr().out
    assert trained_columns(tmp_path, overrides) == ("click", [], AVAZU)


@pytest.mark.parametrize("name", ["my log (1).csv", "log.parquet"])
def test_the_printed_overrides_train(tmp_path, name):
    frame = with_bags(shop_frame())
    table = pd.DataFrame(
        {
            "user_id": frame.I1 * 10**9,
            "Größe (cm)": frame.I1,
            "7": frame.I1 / 7,
            'it\'s "${x}", ok': frame.I1 / 9,
            "outcome": np.where(frame.label, "went on", "left"),
            "shop": frame.C1,
            "tags": frame.C2.map("\x02".join),
        }
    )
    overrides = overrides_of(saved(table, tmp_path / name), tmp_path)
    columns = trained_columns(tmp_path, overrides)
    assert columns == ("outcome", list(table.columns[1:4]), ["user_id", "shop", "tags"])
    facts = json.loads((tmp_path / "run" / "data.json").read_text())["train"]
    assert (facts["clicks"], facts["sparse"][2]["bag_sizes"]) == (frame.label.sum(), [1, 3])


def test_a_table_without_a_label_is_still_described(tmp_path, capsys):
    assert (
        overrides_of(saved(avazu_frame().drop(columns="click"), tmp_path / "a"), tmp_path) is None
    )
    assert "device_conn_type" in capsys.readouterr().out


@pytest.mark.parametrize("delimiter", [",", "\t", "|", r"\t"])
def test_any_character_can_be_typed(tmp_path, delimiter):
    path = saved(shop_frame(), tmp_path / "a", sep=delimiter.replace(r"\t", "\t"))
    assert overrides_of(path, tmp_path, f"data.delimiter={delimiter}", "data.bag_separator=^")


@pytest.mark.parametrize("format", ["tsv", "parquet", "tfrecord"])
@pytest.mark.parametrize("is_auto", [True, False])
def test_named_columns_set_the_counts(tmp_path, format, is_auto):
    frame = shop_frame().rename(columns={"I1": "age", "C1": "shop", "C2": "device"})
    path = tmp_path / f"a.{format}"
    if format == "tfrecord":
        rows = frame.to_dict("records")
        records = [
            {k: [v.encode() if isinstance(v, str) else v] for k, v in r.items()} for r in rows
        ]
        logs.write_tfrecord(path, records)
    else:
        saved(frame, path)
    for dense, sparse in ((["age"], ["device", "shop"]), (["age"], ["shop"]), (None, ["shop"])):
        keys = {"data.dense_columns": dense, "data.sparse_columns": sparse}
        rows = read(path, keys | {"data.format": "auto" if is_auto else format})
        assert_read_as(rows, frame, dense or (), sparse)


def test_the_rest_without_a_header(tmp_path):
    path = saved(shop_frame(), tmp_path / "a", header=False)
    for dense in ({"features.num_dense": 1}, {"data.dense_columns": [1]}):
        assert_read_as(read(path, dense | {"data.sparse_columns": "rest"}), shop_frame())


def test_later_rows_are_read_as_those_of_training(tmp_path):
    frame = with_bags(shop_frame(2000))
    days = pd.Timestamp("2022-01-11") + pd.to_timedelta(frame.I1 % 4 * 12, "h")
    lists = frame.assign(day=days)
    table = lists.assign(label=np.where(frame.label, "go", "stay"), C2=frame.C2.map("^".join))
    path = saved(table, tmp_path / "a.csv", sep="~")
    keys = {"data.delimiter": "~", "data.bag_separator": "^", "data.positive_label": "go"}
    keys |= {"data.format": "tsv", "data.train": path, "data.sparse_columns": "rest"}
    run = tmp_path / "run"
    auc = train(run, SMALL_MODEL | keys | {"data.eval": path, "trainer.epochs": 4})["eval"]["auc"]
    assert auc > 0.75

    for rows in (path, saved(lists, tmp_path / "a.parquet"), saved(table, tmp_path / "b.csv")):
        run_command("evaluate", f"model_dir={run}", f"input={rows}", f"output={tmp_path}/e.json")
        assert json.loads((tmp_path / "e.json").read_text())["auc"] == pytest.approx(auc)
    model = ranking.load(run)
    np.testing.assert_array_equal(model.predict(table), model.predict(lists))

    run_command("export", f"model_dir={run}", "format=torch", f"output={tmp_path}/export")
    encoder = runpy.run_path(tmp_path / "export" / "encode.py")["Encoder"]()
    ids = encoder.encode(table[:50].to_dict("records"))["ids"]
    expected = job_of(keys).train.take(np.arange(50))["ids"]
    np.testing.assert_array_equal(ids[ids >= 0], expected)

    words = [f"{key}={value}" for key, value in keys.items() if key[5:] not in ("format", "train")]
    words += [f"input={path}", f"output={tmp_path}/shards", "cluster.num_workers=0"]
    assert cli.main(["prepare", *words]) == 0
    shards = job_of({"data.format": "auto", "data.train": tmp_path / "shards", "data.eval": path})
    np.testing.assert_array_equal(shards.eval.take(np.arange(50))["ids"], expected)


def test_the_guess_gives_no_label_away_and_takes_no_bag_for_a_number(tmp_path):
    frame = shop_frame()
    table = pd.DataFrame({"gender": frame.I1 % 2, "nonclk": 1 - frame.label, "clk": frame.label})
    table["seen"] = [" ".join(str(100 + n + k) for k in range(1 + n % 3)) for n in frame.I1]
    assert overrides_of(saved(table, tmp_path / "a"), tmp_path)[2:] == [
        "data.label_column=clk",
        "data.sparse_columns=[gender,seen]",
        'data.bag_separator=" "',
    ]


def test_structs_and_vectors_are_scored_from_a_frame_and_from_dicts(tmp_path):
    frame = shop_frame()
    table = frame[["label", "I1"]].assign(
        v=[{"type": 1, "size": None, "indices": None, "values": [n / 7, 1.0]} for n in frame.I1],
        user=frame[["C1", "C2"]].to_dict("records"),
    )
    keys = {"data.format": "auto", "data.train": saved(table, tmp_path / "a.parquet")}
    keys |= {"data.dense_columns": ["I1", "v"], "data.sparse_columns": "rest"}
    train(run := tmp_path / "run", SMALL_MODEL | keys)
    lists = table.assign(v=[vector["values"] for vector in table.v])
    np.testing.assert_array_equal(*map(ranking.load(run).predict, (table, lists)))

    run_command("export", f"model_dir={run}", "format=torch", f"output={tmp_path}/export")
    encoder = runpy.run_path(tmp_path / "export" / "encode.py")["Encoder"]()
    batch = job_of(keys).train.take(np.arange(50))
    for name, values in encoder.encode(lists[:50].to_dict("records")).items():
        np.testing.assert_allclose(values, batch[name], rtol=1e-6)


def numbered_across(is_interleaved):
    """Ten columns of 50 ids each."""
    random = np.random.default_rng(0)
    own = random.integers(0, 50, (2000, 10))
    ids = own * 10 + np.arange(10) if is_interleaved else own + 50 * np.arange(10)
    return pd.DataFrame(ids).add_prefix("field_").assign(label=random.integers(0, 2, 2000))


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_ids_numbered_across_columns_take_one_row_each(tmp_path, is_interleaved):
    path = saved(numbered_across(is_interleaved), tmp_path / "a.csv")
    keys = {"data.format": "tsv", "data.train": path, "data.sparse_columns": "rest"}
    job = job_of(keys)
    assert job.features.vocab_sizes == (52,) * 10
    assert_same_batches(batches_of(keys), batches_of(keys | {"features.min_count": 1}))

    metrics = train(tmp_path / "run", SMALL_MODEL | keys)
    run_command("evaluate", f"model_dir={tmp_path}/run", f"output={tmp_path}/e.json")
    assert json.loads((tmp_path / "e.json").read_text())["auc"] == metrics["eval"]["auc"]
    train(tmp_path / "run", SMALL_MODEL | keys | {"resume": True, "trainer.epochs": 2})

    without_vocabulary = job.encoding.description() | {"vocabulary": None}
    earlier = open_splits(config_of(keys), earlier=EarlierRun.of_description(without_vocabulary))
    assert (earlier.encoding.vocabulary, max(earlier.encoding.vocab_sizes)) == (None, 500)


def test_ids_numbered_across_columns_are_not_guessed_to_be_counts(tmp_path):
    path = saved(numbered_across(is_interleaved=False), tmp_path / "a.csv")
    assert overrides_of(path, tmp_path)[2:] == ["data.sparse_columns=rest"]


def test_ids_of_large_tables_stay_as_they_are(tmp_path):
    frame = shop_frame(50).assign(
        **dict(zip(("C1", "C2"), np.random.default_rng(0).integers(0, 10**6, (2, 50)), strict=True))
    )
    keys = {"data.format": "tsv", "data.train": saved(frame, tmp_path / "a")}
    encoding = job_of(keys | {"data.sparse_columns": "rest"}).encoding
    assert encoding.vocab_sizes == (frame.C1.max() + 1, frame.C2.max() + 1)
