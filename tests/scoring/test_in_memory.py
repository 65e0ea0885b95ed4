"""`ranking.load` on tables in memory."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ranking
from tests.support.scored_rows import NEW, as_table
from tests.support.scoring import NAMES, close, predicted, write_csv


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
