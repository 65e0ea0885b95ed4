import gzip
import json
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from sklearn.metrics import log_loss, roc_auc_score

import ranking
from ranking import cli
from ranking.core.scoring_config import ExportConfig, ScoringClusterConfig, ScoringConfig
from ranking.core.typed import flatten, plain
from ranking.scoring import dispatch
from ranking.scoring.run import TrainedRun
from tests import logs, oracle, runs
from tests.scoring import (
    DENSE,
    NAMES,
    SPARSE,
    command,
    encoded,
    evaluated,
    predicted,
    predicted_cells,
    raw,
    stored_scores,
    trained,
    write_csv,
)

ROOT = Path(__file__).parents[1]
NEW = raw(700, seed=1)
IDS = [f"{number:05d}" for number in range(len(NEW))]


def close(left, right):
    np.testing.assert_allclose(left, right, rtol=0, atol=2e-6)


def with_ids(rows, ids=IDS):
    return [["Id", *NAMES], *([name, *row] for name, row in zip(ids, rows, strict=False))]


def as_table(rows):
    columns = zip(NAMES, zip(*rows, strict=True), strict=True)
    return pa.table({name: [cell or None for cell in cells] for name, cells in columns})


def as_records(rows):
    """Missing values are left out, as converters do."""
    return [
        {
            name: [cell.encode() if name[0] == "C" else float(cell)]
            for name, cell in zip(NAMES, row, strict=True)
            if cell or name[0] == "C"
        }
        for row in rows
    ]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scoring")
    logs.write_tsv(folder / "train.tsv", raw(600))
    logs.write_tsv(folder / "new.tsv", NEW)
    logs.write_tsv(folder / "ids.tsv", encoded(600))
    return folder


@pytest.fixture(scope="module")
def run(home):
    settings = {"data.eval": str(home / "new.tsv"), "trainer.checkpoint_every": 3}
    return trained(home / "run", home / "train.tsv", settings)


@pytest.fixture(scope="module")
def run_on_ids(home):
    return trained(home / "run-on-ids", home / "ids.tsv", {"features.vocab_sizes": 100})


@pytest.fixture(scope="module")
def model(run):
    return ranking.load(run)


@pytest.fixture(scope="module")
def expected(run, home):
    return predicted(run, home / "new.tsv", home)


@pytest.fixture
def refused(capsys):
    def check(words, *arguments, **keys):
        assert command(*arguments, **keys) == 2
        message = capsys.readouterr().err
        assert message.count("error:") == 1
        assert re.search(words, message), message

    return check


def test_predictions_are_the_formulas_on_the_stored_weights(run, expected):
    stored = TrainedRun.open(run)
    source = runs.source_of(
        stored.config.data.eval, {"features.num_dense": DENSE, "features.num_sparse": SPARSE}
    )
    batch = stored.encoding.encode(source.read(0, len(NEW)), np.arange(len(NEW)))
    tensors = runs.saved_tensors(run)
    logits = oracle.logits(tensors, batch, stored.encoding.features, stored.config.model)
    close(expected, 1 / (1 + np.exp(-logits)))
    assert expected.std() > 0.01


def test_evaluate_gives_the_runs_metrics_and_scikit_learn_agrees(run, home, expected, tmp_path):
    scores = evaluated(run, tmp_path, f"input={home / 'new.tsv'}")
    assert scores == evaluated(run, tmp_path) == pytest.approx(stored_scores(run), abs=1e-7)
    labels = [int(row[0]) for row in NEW]
    assert scores["auc"] == pytest.approx(roc_auc_score(labels, expected), abs=1e-5)
    assert scores["log_loss"] == pytest.approx(log_loss(labels, expected), abs=1e-5)


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        (None, {"data.max_rows": 500, "features.vocab_sizes": 50}),
        ("train.tsv", {"features.min_count": 3, "data.eval_rows": 111, "data.max_rows": 500}),
        ("train.tsv", {"features.multi_hot_sizes": 3, "features.multi_hot_expansion": "random"}),
        ("ids.tsv", {"features.multi_hot_sizes": 2, "features.multi_hot_expansion": "mlperf"}),
        ("train.tsv", {"data.negative_sample_rate": 0.5, "optimizer.dense.name": "adam"}),
        ("train.tsv", {"features.dense_as": "both", "data.test_fraction": 0.2}),
    ],
)
def test_without_input_it_finds_the_held_out_rows(home, tmp_path, monkeypatch, data, settings):
    monkeypatch.chdir(home)
    trained(tmp_path / "run", data, settings)  # by a relative path
    monkeypatch.chdir(tmp_path)
    moved = shutil.move(tmp_path / "run", tmp_path / "moved = here")
    assert evaluated(moved, tmp_path) == pytest.approx(stored_scores(moved), abs=1e-7)


def test_held_out_rows_that_have_changed_are_not_guessed(tmp_path, refused):
    data = logs.write_tsv(tmp_path / "log.tsv", raw(300))
    run = trained(tmp_path / "run", data)
    for others in (raw(400), raw(300, seed=5)):
        logs.write_tsv(data, others)
        refused("has changed", "evaluate", run)
    data.unlink()
    refused("no longer there", "evaluate", run)


def test_every_layout_gives_the_same_predictions_beside_its_ids(run, expected, tmp_path):
    numbers = list(range(len(NEW)))
    write_csv(tmp_path / "reversed.csv", [row[::-1] for row in with_ids(NEW)])
    text = logs.as_text([row[:1] + row[2:] for row in with_ids(NEW)], ",", "\r\n")
    (tmp_path / "unlabelled.gz").write_bytes(gzip.compress(text.encode()))
    logs.write_tsv(tmp_path / "bare.tsv", [row[1:] for row in NEW])
    logs.write_tsv(tmp_path / "keyed.tsv", with_ids(NEW)[1:])
    table = as_table(NEW).append_column("id", pa.array(numbers))
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=90)
    records = [r | {"id": [name.encode()]} for r, name in zip(as_records(NEW), IDS, strict=True)]
    logs.write_tfrecord(tmp_path / "rows.tfrecord", records)
    write_csv(tmp_path / "part_9.csv", with_ids(NEW[:600]))
    pq.write_table(table[600:], tmp_path / "part_10.parquet")
    for name, ids in {
        "reversed.csv": {"Id": IDS},
        "unlabelled.gz": {"Id": IDS},
        "bare.tsv": {},
        "keyed.tsv": {"id": IDS},
        "rows.parquet": {"id": list(map(str, numbers))},
        "rows.tfrecord": {"id": IDS},
        "part_*": {"Id": IDS[:600] + list(map(str, numbers[600:]))},
    }.items():
        cells = predicted_cells(run, tmp_path / name, tmp_path, "batch_size=256")
        close(np.array(cells.pop("probability"), float), expected)
        assert cells == ids, name


def test_encoded_layouts_and_ids_beyond_their_tables(run_on_ids, tmp_path):
    rows = [[cell if cell != "-1" else "0" for cell in row] for row in encoded(200, 2, table=120)]
    expected = predicted(run_on_ids, logs.write_tsv(tmp_path / "ids.tsv", rows), tmp_path)
    values = np.array(rows, float)
    labels, dense, ids = values[:, 0], values[:, 1 : 1 + DENSE], values[:, 1 + DENSE :].astype(int)
    for name, array in (("labels", labels), ("dense", dense), ("sparse", ids)):
        np.save(tmp_path / f"day_0_{name}.npy", array)
    close(predicted(run_on_ids, tmp_path / "day_0_*", tmp_path), expected)
    close(ranking.load(run_on_ids).predict(pd.DataFrame(values)), expected)

    columns = dict(zip(NAMES, [*labels[None], *dense.T, *ids.T], strict=True))
    columns["id"] = np.arange(200) * 7
    records = [
        {k: v[at : at + 50].tolist() for k, v in columns.items()} for at in range(0, 200, 50)
    ]
    cells = predicted_cells(
        run_on_ids, logs.write_tfrecord(tmp_path / "batched", records), tmp_path
    )
    close(np.array(cells["probability"], float), expected)
    assert cells["id"] == list(map(str, columns["id"]))

    bags = {n: [[i] * (i > 0) for i in columns[n].tolist()] for n in NAMES[1 + DENSE :]}
    close(ranking.load(run_on_ids).predict(columns | bags), expected)
    scores = evaluated(run_on_ids, tmp_path, f"input={tmp_path / 'ids.tsv'}")
    assert scores["unknown_ids"] == (ids >= 100).sum() > 0


def test_a_run_on_prepared_data_takes_raw_rows_and_its_own_shards(home, run, tmp_path, refused):
    sizes = [f"features.num_dense={DENSE}", f"features.num_sparse={SPARSE}"]
    keys = [f"input={home / 'train.tsv'}", f"data.eval={home / 'new.tsv'}", "features.min_count=2"]
    shards = tmp_path / "shards"
    assert cli.main(["prepare", *sizes, *keys, f"output={shards}", "cluster.num_workers=0"]) == 0
    prepared = trained(tmp_path / "run", shards)
    from_shards = predicted(prepared, shards, tmp_path)
    assert evaluated(prepared, tmp_path) == pytest.approx(stored_scores(prepared), abs=1e-7)
    refused("another encoding", "evaluate", run, input=shards)
    shutil.rmtree(shards)
    close(predicted(prepared, home / "new.tsv", tmp_path), from_shards)
    close(ranking.load(prepared).predict(as_table(NEW)), from_shards)


def test_the_runs_columns_weights_and_function_apply(tmp_path, refused):
    names = ["bought", "age", "price", "visits", "city", "site", "app", "device", "w"]
    rows = [[*row, str(1 + at % 3)] for at, row in enumerate(NEW)]
    data = write_csv(tmp_path / "log.csv", [names, *rows])
    keys = {"data.label_column": "bought", "data.weight_column": "w", "data.eval": str(data)}
    run = trained(tmp_path / "run", data, keys | {"data.collate_fn": "tests.scoring.without_dense"})
    expected, labels = predicted(run, data, tmp_path), [int(row[0]) for row in rows]
    auc = roc_auc_score(labels, expected, sample_weight=[int(row[-1]) for row in rows])
    assert stored_scores(run)["auc"] == pytest.approx(auc, abs=1e-5)
    assert evaluated(run, tmp_path, f"input={data}")["auc"] == pytest.approx(auc, abs=1e-5)

    frame = pd.read_csv(data, dtype=str)[names[-2:0:-1]].assign(age=99)
    frame.to_csv(tmp_path / "bare.csv", index=False)
    close(predicted(run, tmp_path / "bare.csv", tmp_path), expected)
    model, renamed = ranking.load(run), frame.rename(columns={"city": "town"})
    close(model.predict(frame), expected)
    with pytest.raises(ranking.DataError, match="lacks the training data's columns city"):
        model.predict(renamed)
    close(model.predict(renamed, sparse_columns=["town", *names[5:8]]), expected)
    refused("no label", "evaluate", run, input=tmp_path / "bare.csv")


def test_tokens_and_ids_are_not_taken_for_each_other(
    run, run_on_ids, home, model, tmp_path, refused
):
    refused("trained on encoded ids", "evaluate", run_on_ids, input=home / "new.tsv")
    refused("takes raw tokens", "evaluate", run, input=home / "ids.tsv")
    refused("contradicts", "evaluate", run, "data.encoded=true", input=home / "ids.tsv")
    table = as_table(NEW).drop_columns("C2").append_column("C2", pa.array(range(len(NEW))))
    pq.write_table(table, tmp_path / "mixed.parquet")
    refused("C2 holds numbers", "evaluate", run, input=tmp_path / "mixed.parquet")
    with pytest.raises(ranking.DataError, match="takes raw tokens"):
        model.predict(pd.read_csv(home / "ids.tsv", sep="\t", header=None))
    with pytest.raises(ranking.DataError, match="trained on encoded ids"):
        ranking.load(run_on_ids).predict(as_table(NEW))


def test_bad_rows_stop_it_or_leave_a_visible_gap(run, expected, tmp_path, refused):
    bad = {0, 1, 300, 511, 512, 699}
    rows = [[row[0], "oops", *row[2:]] if at in bad else row for at, row in enumerate(NEW)]
    good, output = sorted(set(range(len(NEW))) - bad), tmp_path / "out.csv"
    write_csv(tmp_path / "keyed.csv", with_ids(rows))
    refused(r"keyed.csv, line 2: ", "predict", run, input=tmp_path / "keyed.csv", output=output)
    assert not output.exists()

    pq.write_table(as_table(rows).append_column("id", pa.array(IDS)), tmp_path / "keyed.parquet")
    flood = [rows[0]] * 2500  # more than a decoder lists at once
    logs.write_tsv(tmp_path / "bare.tsv", [*rows[:600], [], *flood, *rows[600:]])
    for name, ids in {
        "keyed.csv": {"Id": [IDS[at] for at in good]},
        "keyed.parquet": {"id": [IDS[at] for at in good]},
        "bare.tsv": {"row": [str(at + 2500 * (at >= 600)) for at in good]},
    }.items():
        cells = predicted_cells(run, tmp_path / name, tmp_path, "data.on_bad_rows=skip")
        close(np.array(cells.pop("probability"), float), expected[good])
        assert cells == ids


def test_ids_stay_in_step_over_many_writes(run, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("ranking.scoring.predictions._ROWS_PER_WRITE", 5000)
    ids = [f"r{number}" for number in range(len(NEW) * 50)]
    write_csv(tmp_path / "long.csv", with_ids(NEW * 50, ids))
    pq.write_table(as_table(NEW * 50).append_column("Id", pa.array(ids)), tmp_path / "long.parquet")
    for name in ("long.csv", "long.parquet"):
        cells = predicted_cells(run, tmp_path / name, tmp_path, "data.max_rows=34000")
        assert cells["Id"] == ids[:34000]
        close(np.array(cells["probability"], float), np.tile(expected, 50)[:34000])


def test_ids_cannot_act_as_formulas_in_csv_and_are_untouched_in_parquet(run, tmp_path):
    harmless = ["007", "a,b", 'say "hi"', "-5", "-1.5e3", "x=1", "é", "a;=1", ""]
    formulas = ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", '=HYPERLINK("a","b")', "-", "\r=1"]
    ids = harmless + formulas
    write_csv(tmp_path / "in.csv", with_ids(NEW, ids))
    table = as_table(NEW[: len(ids)]).append_column("Id", pa.array(ids))
    pq.write_table(table, tmp_path / "in.parquet")
    for data in (tmp_path / "in.csv", tmp_path / "in.parquet"):
        assert predicted_cells(run, data, tmp_path)["Id"] == harmless + [f"'{f}" for f in formulas]
        assert command("predict", run, input=data, output=tmp_path / "out.parquet") == 0
        assert pq.read_table(tmp_path / "out.parquet")["Id"].to_pylist() == ids


def test_no_output_replaces_what_cannot_be_made_again(run, tmp_path, refused):
    data = write_csv(tmp_path / "in.csv", with_ids(NEW))
    other = write_csv(tmp_path / "other.csv", [["my", "notes"]])
    (tmp_path / "link.csv").symlink_to(data)
    before = {path: path.read_bytes() for path in (data, other, run / "metrics.json")}
    for name, output, words in (
        ("predict", data, "also input"),
        ("predict", tmp_path / "link.csv", "also input"),
        ("predict", other, "not an earlier output"),
        ("predict", tmp_path / "out.txt", r"ending in \.csv"),
        ("predict", data / "out.csv", "in.csv"),
        ("evaluate", data, "also input"),
        ("evaluate", tmp_path, "is a folder"),
        ("evaluate", run / "metrics.json", "part of the run"),
    ):
        refused(words, name, run, input=data, output=output)
    assert before == {path: path.read_bytes() for path in before}


def test_a_killed_predict_leaves_the_earlier_file(run, home, expected, tmp_path, monkeypatch):
    output = tmp_path / "out.csv.gz"
    keys = [f"model_dir={run}", f"input={home / 'new.tsv'}", f"output={output}", "batch_size=100"]
    assert cli.main(["predict", *keys, "data.max_rows=5"]) == 0
    earlier, dying = output.read_bytes(), "data.collate_fn=tests.scoring.dies_midway"

    monkeypatch.setenv("DIE_BY", str(int(signal.SIGTERM)))
    assert cli.main(["predict", *keys, dying]) == 130
    assert (list(tmp_path.iterdir()), output.read_bytes()) == ([output], earlier)

    monkeypatch.setenv("DIE_BY", str(int(signal.SIGKILL)))
    killed = subprocess.run([sys.executable, "-m", "ranking", "predict", *keys, dying], cwd=ROOT)
    assert (killed.returncode, output.read_bytes()) == (-signal.SIGKILL, earlier)
    assert cli.main(["predict", *keys]) == 0
    assert list(tmp_path.iterdir()) == [output]
    close(pd.read_csv(output)["probability"], expected)


def test_the_choice_of_checkpoint(run, tmp_path, refused):
    copy = shutil.copytree(run, tmp_path / "copy")
    metrics = json.loads((copy / "metrics.json").read_text())
    (copy / "metrics.json").write_text(json.dumps(metrics | {"checkpoint_step": 3}))
    steps = [TrainedRun.open(copy, c).checkpoint.step for c in ("auto", "last", "best", 3)]
    assert steps == [3, 6, 6, 3]
    assert evaluated(copy, tmp_path)["auc"] != stored_scores(run)["auc"]
    (copy / "metrics.json").unlink()
    assert ranking.load(copy).step == 6
    refused("a kept step: 3, 6", "evaluate", copy, checkpoint=4)
    refused("checkpoint=3", "evaluate", copy / "checkpoints" / "step-000000003")
    refused("does not exist", "evaluate", tmp_path / "nowhere")
    next(copy.glob("checkpoints/*6/*.safetensors")).write_bytes(b"damaged")
    refused("checksum", "evaluate", copy)
    shutil.rmtree(copy / "checkpoints")
    refused("no finished checkpoint", "evaluate", copy)


def test_tables_in_memory(model, home, expected):
    frame = pd.read_csv(home / "new.tsv", sep="\t", names=NAMES)
    shuffled = frame.sample(frac=1, axis=1, random_state=0).set_axis(range(700, 0, -1))
    for table in (
        frame,
        shuffled.assign(label="?", when=pd.Timestamp(0), extra=[object()] * len(frame)),
        frame.drop(columns="label").convert_dtypes().astype({"C1": "category"}),
        pd.read_csv(home / "new.tsv", sep="\t", header=None).iloc[:, ::-1],
        pa.concat_tables([as_table(NEW[:9]), as_table(NEW)[9:]], promote_options="default"),
        as_table(NEW).to_batches()[0],
        pd.concat([frame] * 7),
    ):
        close(model.predict(table), np.resize(expected, len(table)))
    values = {
        n: [int(c, 16) if c else None for c in as_table(NEW)[n].to_pylist()] for n in NAMES[4:]
    }
    close(model.predict(frame.assign(**values), encoded=False), expected)
    for empty in (frame[:0], pd.DataFrame()):
        assert (model.predict(empty).shape, model.predict(empty).dtype) == ((0,), np.float32)
    with pytest.raises(ranking.DataError, match="found 3 sparse"):
        model.predict(frame.drop(columns="C3"))
    with pytest.raises(ranking.DataError, match="row 1, from 0: I1 is 'many'"):
        model.predict(frame[:2].assign(I1=[1, "many"]))
    with pytest.raises(ranking.DataError, match="DataFrame, an Arrow table"):
        model.predict("new.tsv")


def test_tokens_that_pandas_reads_as_numbers(run, model, tmp_path):
    rows = [[*row[:4], "00123456", "", "1234abcd", "80000001"] for row in NEW[:3]]
    rows[1][4] = ""
    data = write_csv(tmp_path / "few.csv", [NAMES, *rows])
    frame = pd.read_csv(data)
    assert [frame[name].dtype.kind for name in ("C1", "C2", "C4")] == ["f", "f", "i"]
    close(model.predict(frame), predicted(run, data, tmp_path))
    with pytest.raises(ranking.DataError, match="dtype=str"):
        model.predict(frame.assign(C4=float("1234e567")))


def test_each_framework_scores_alone_and_without_optimizer_state(run, home, expected, tmp_path):
    script = (
        "import sys; from ranking import cli; status = cli.main(sys.argv[2:]);"
        "sys.exit(status or sorted({'ray', sys.argv[1]} & set(sys.modules)) or 0)"
    )
    keys = [f"model_dir={run}", f"input={home / 'new.tsv'}", f"output={tmp_path / 'out.csv'}"]
    for framework, other in (("torch", "tensorflow"), ("keras", "torch")):
        arguments = [sys.executable, "-c", script, other, "predict", f"framework={framework}"]
        done = subprocess.run([*arguments, *keys], cwd=ROOT, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        close(pd.read_csv(tmp_path / "out.csv")["probability"], expected)
    assert any(":" in name for name in runs.saved_tensors(run))
    assert not any(":" in name for name in ranking.load(run)._learner.state())


def test_ray_is_chosen_for_many_rows_or_tables_that_do_not_fit(run):
    def workers(rows, **cluster):
        stored = TrainedRun.open(run)
        on_three = replace(stored.config, cluster=ranking.ClusterConfig(num_workers=3))
        config = ScoringConfig(cluster=ScoringClusterConfig(**cluster))
        return dispatch.settled_config(
            replace(stored, config=on_three), config, rows
        ).cluster.num_workers

    assert [workers(1000), workers(10**8), workers(1000, worker_memory_gib=1e-6)] == [0, 3, 3]
    assert [workers(10**8, num_workers=0), workers(1000, num_workers=2)] == [0, 2]


def test_sharded_tables_on_ray_keep_the_order(ray_cluster, home, tmp_path):
    run = trained(tmp_path / "run", home / "train.tsv", {"cluster.max_replicated_rows": 10})
    data = write_csv(tmp_path / "in.csv", with_ids(NEW))
    cells = predicted_cells(run, data, tmp_path, "cluster.num_workers=2", "batch_size=2")
    assert cells["Id"] == IDS
    close(np.array(cells["probability"], float), predicted(run, data, tmp_path))


def test_keras_workers_on_ray_evaluate_as_one_process_does(ray_cluster, run, tmp_path):
    scores = evaluated(run, tmp_path, "cluster.num_workers=2", "framework=keras", "batch_size=99")
    assert scores == pytest.approx(stored_scores(run), abs=1e-5)


def test_kaggles_test_file_is_one_command(criteo, tmp_path):
    sizes = {"features.num_dense": 13, "features.num_sparse": 26, "data.max_rows": 1000}
    run = trained(tmp_path / "run", criteo / "kaggle-train.tsv", sizes)
    data = criteo / "as-saved" / "unlabelled.csv"
    cells, frame = predicted_cells(run, data, tmp_path), pd.read_csv(data)
    assert cells["Id"] == frame["Id"].astype(str).tolist()
    close(ranking.load(run).predict(frame), np.array(cells["probability"], float))


def test_the_page_and_the_yaml_files_have_the_typed_keys(capsys):
    typed = {"evaluate": ScoringConfig(), "predict": ScoringConfig(), "export": ExportConfig()}
    for name, config in typed.items():
        assert cli.main([name, "--cfg", "job"]) == 0
        assert yaml.safe_load(capsys.readouterr().out) == plain(config)
    text = (ROOT / "docs" / "scoring.md").read_text().split("## Keys")[1]
    first_cells = re.findall(r"^\| (`[^|]+)\|", text, re.MULTILINE)
    listed = {key for cell in first_cells for key in re.findall("`([^`]+)`", cell)}
    assert listed == {key for config in typed.values() for key in flatten(plain(config))}
