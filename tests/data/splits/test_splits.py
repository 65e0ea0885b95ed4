"""The rows that are held out, and training and evaluation files that do not go together."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ranking.data.splits.splits import open_splits
from ranking.data.splits.warnings import split_warnings
from tests.support import logs
from tests.support.runs import assert_same_batches, batches_of, config_of, job_of

ROWS, OTHERS = logs.raw_rows(200), logs.raw_rows(50, seed=1)


def splits_of(tmp_path, train, held_out, settings=None):
    files = {
        "data.train": logs.write_tsv(tmp_path / "train", train),
        "data.eval": logs.write_tsv(tmp_path / "eval", held_out),
    }
    return open_splits(config_of({"data.format": "tsv", **files, **(settings or {})}))


def test_evaluating_on_training_rows_gets_a_warning(tmp_path):
    assert split_warnings(splits_of(tmp_path, ROWS, OTHERS)) == []
    (warning,) = split_warnings(splits_of(tmp_path, ROWS, ROWS))
    assert "are trained on too" in warning


@pytest.mark.parametrize("column", [1, 40, "w"])
def test_evaluation_files_need_no_weight_column(tmp_path, column):
    at = 40 if column == "w" else column
    train, held_out = [[*row[:at], "2", *row[at:]] for row in ROWS], OTHERS
    if column == "w":
        train, held_out = [[*logs.header(), "w"], *train], [logs.header(), *held_out]
    splits = splits_of(tmp_path, train, held_out, {"data.weight_column": column})
    assert set(splits.train.take(np.arange(200))["weight"]) == {2}
    rows = splits.eval.source.read(0, 50)
    assert set(rows.weight) == {1}
    np.testing.assert_array_equal(rows.dense, logs.parse_rows(OTHERS)[1])
    assert "weight 1" in split_warnings(splits)[0]


def test_counts_against_logged_values_get_a_warning(tmp_path):
    counts = [
        [*raw[:14], *ids[14:]] for raw, ids in zip(OTHERS, logs.encoded_rows(50), strict=True)
    ]
    (warning,) = split_warnings(splits_of(tmp_path, logs.encoded_rows(200), counts))
    assert "look like counts" in warning


def test_centred_values_beside_raw_tokens_are_left_alone(tmp_path):
    rows = [[row[0], *["-0.75"] * 13, *row[14:]] for row in ROWS]
    assert set(splits_of(tmp_path, rows, rows).train.take(np.arange(9))["dense"].ravel()) == {-0.75}


def test_integers_are_the_tokens_that_their_text_is(tmp_path):
    rows = logs.encoded_rows(20)
    columns = np.array(rows, float).astype(int).T
    pq.write_table(pa.table(list(columns), logs.header()), tmp_path / "b.parquet")
    data = {"data.train": logs.write_tsv(tmp_path / "a", rows), "data.eval": tmp_path / "b.parquet"}
    job = job_of(data | {"data.format": "tsv", "data.encoded": False})
    ids = [split.take(np.arange(20))["ids"] for split in (job.train, job.eval)]
    np.testing.assert_array_equal(*ids)


def test_a_token_left_out_of_one_hot_records_is_missing_when_they_are_expanded(tmp_path):
    def record(row):
        values = [
            [float(c)] if n < 14 else [c.encode()] for n, c in enumerate(c or "nan" for c in row)
        ]
        return {name: v for name, v, cell in zip(logs.header(), values, row, strict=True) if cell}

    files = (
        logs.write_tfrecord(tmp_path / "a", map(record, ROWS)),
        logs.write_tsv(tmp_path / "b", ROWS),
    )
    settings = {"data.format": "auto", "features.multi_hot_sizes": 2}
    assert_same_batches(*(batches_of(settings | {"data.train": file}) for file in files))


def test_the_last_rows_are_held_out(tmp_path):
    rows = logs.encoded_rows(1000)
    job = job_of({"data.format": "tsv", "data.train": logs.write_tsv(tmp_path / "a.tsv", rows)})
    assert (job.train.source.rows, job.eval.source.rows) == (900, 100)
    ids = logs.parse_rows(rows[900:], encoded=True)[2]
    np.testing.assert_array_equal(job.eval.source.read(0, 100).tokens, ids.ravel())
