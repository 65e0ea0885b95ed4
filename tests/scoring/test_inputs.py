"""Files of any layout, read with the run's columns and encoding."""

import gzip
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import ranking
from ranking import cli
from tests.support import logs
from tests.support.scored_rows import IDS, NEW, as_records, as_table, with_ids
from tests.support.scoring import (
    DENSE,
    NAMES,
    SPARSE,
    close,
    encoded,
    evaluated,
    predicted,
    predicted_cells,
    stored_scores,
    trained,
    write_csv,
)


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

    bags = {n: [[i] if i > 0 else [] for i in columns[n].tolist()] for n in NAMES[1 + DENSE :]}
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
    run = trained(
        tmp_path / "run", data, keys | {"data.collate_fn": "tests.support.scoring.without_dense"}
    )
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


def test_kaggles_test_file_is_one_command(criteo, tmp_path):
    sizes = {"features.num_dense": 13, "features.num_sparse": 26, "data.max_rows": 1000}
    run = trained(tmp_path / "run", criteo / "kaggle-train.tsv", sizes)
    data = criteo / "as-saved" / "unlabelled.csv"
    cells, frame = predicted_cells(run, data, tmp_path), pd.read_csv(data)
    assert cells["Id"] == frame["Id"].astype(str).tolist()
    close(ranking.load(run).predict(frame), np.array(cells["probability"], float))
