"""A run on some of Criteo's columns, from a file without a header."""

import enum

import numpy as np
import pytest

import ranking
from ranking.export.description import write_description
from ranking.export.encode import Encoder
from ranking.scoring.run import TrainedRun
from tests.support import logs, runs
from tests.support.scoring import close, predicted


def test_requests_keep_criteos_numbers(tmp_path):
    rows = logs.raw_rows(200)
    file, run = logs.write_tsv(tmp_path / "rows", rows), tmp_path / "run"
    keys = {"data.label_column": 0, "data.dense_columns": [5, 6], "data.sparse_columns": [19, 22]}
    runs.train(run, runs.SMALL_MODEL | keys | {"data.format": "tsv", "data.train": file})
    requests = [dict(zip(logs.header(), row, strict=True)) for row in rows]
    model = ranking.load(run)
    close(model.predict(requests), predicted(run, file, tmp_path))
    close(model.predict({"I5": 3, "I1": 7}), model.predict({"I5": 3}))
    with pytest.raises(ranking.DataError, match="not valid Unicode"):
        model.predict({"C6": "\ud800"})

    (folder := tmp_path / "export").mkdir()
    write_description(TrainedRun.open(str(run)), "onnx", folder)
    encode = Encoder(folder).encode
    by_name, in_order = (
        encode(requests),
        encode([[row[at] for at in (5, 6, 19, 22)] for row in rows]),
    )
    for name in ("dense", "ids"):
        np.testing.assert_array_equal(by_name[name], in_order[name])
    city = enum.Enum("City", {"NEW_YORK": "NY"}, type=str).NEW_YORK
    assert (encode([{"C6": city}])["ids"] == encode([{"C6": "NY"}])["ids"]).all()
    with pytest.raises(ValueError, match="is a set"):
        encode([{"C6": {"a"}}])
