"""`ranking.load` on requests, beside `ranking predict` on the same rows in a file."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ranking
from tests.support import logs
from tests.support.scoring import NAMES, close, encoded, predicted, raw, trained, write_csv

KEYS = NAMES[1:]


def as_requests(rows):
    """Without the keys of empty cells."""
    return [{k: cell for k, cell in zip(KEYS, row[1:], strict=True) if cell != ""} for row in rows]


def assert_alone_and_together(model, requests, expected):
    assert np.std(expected) > 0.005
    close(model.predict(requests), expected)
    close(np.concatenate(list(map(model.predict, requests))), expected)


@pytest.fixture
def no_table(monkeypatch):
    """Which would give the same, ten times as slowly."""
    monkeypatch.delattr("ranking.scoring.requests.encode_table")


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ("train.tsv", {"framework": "keras", "features.dense_as": "tokens"}),
        ("train.tsv", {"features.min_count": 2, "features.dense_as": "both"}),
        ("train.tsv", {"features.shared_table_rows": 99, "features.multi_hot_sizes": 2}),
        ("train.tsv", {"data.collate_fn": "tests.support.scoring.without_dense"}),
        ("ids.tsv", {"features.vocab_sizes": 100}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*without_dense")
def test_requests_score_as_a_file_does(home, tmp_path, no_table, data, settings):
    run = trained(tmp_path / "run", home / data, settings)
    rows = raw(30, seed=3) if data == "train.tsv" else encoded(30, seed=3, table=130)
    rows[0][1:], rows[1][1:] = ["NA", "2.5", "-1", "null", "260.0", "-1", "0012"], ["1", *[""] * 6]
    expected = predicted(run, logs.write_tsv(tmp_path / "new.tsv", rows), tmp_path)
    assert_alone_and_together(ranking.load(run), as_requests(rows), expected)


def test_the_forms_of_a_request(model, home, expected):
    frame = pd.read_csv(home / "new.tsv", sep="\t", names=NAMES, dtype={"C1": str})
    records = frame.to_dict("records")
    one = model.predict(records[0])
    assert (one.shape, one.dtype) == ((1,), np.float32)
    close(model.predict(frame.to_dict("list")), expected)
    close(model.predict(tuple(map(MappingProxyType, records))), expected)
    close(model.predict([row | {"session": object(), 7: [1]} for row in records]), expected)
    close(model.predict(records * 7), np.tile(expected, 7))
    assert model.predict([]).shape == model.predict({}).shape == (0,)
    close(model.predict([{}]), model.predict({"C1": None}))
    close(model.predict({"C1": None}), model.predict(dict.fromkeys(KEYS, pd.NA)))

    own = [f"int_{at}" for at in range(3)], [f"cat_{at}" for at in range(4)]
    renamed = frame.set_axis(["y", *own[0], *own[1]], axis=1)
    close(model.predict(renamed.to_dict("records")), expected)
    some = renamed.drop(columns="cat_0").to_dict("records")
    close(
        model.predict(some, dense_columns=own[0], sparse_columns=own[1]),
        model.predict(frame.assign(C1=None)),
    )


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"country": "no"}, "request 0, from 0: it has none of the model's columns: I1, I2"),
        ([{"I1": 1}, {"label": 0}], "request 1, from 0: it has none"),
        ({"I1": 1, "c2": "a"}, "no column 'c2', and 'C2' is absent"),
        ({"I0": 1, "I1": 2, "I2": 3}, "no column 'I0'"),  # I1 would be taken for the first
        ([{"I1": 1}, {"I1": "many"}], "row 1, from 0: I1 is 'many'; expected a number"),
        ({"I1": [1, 2], "C1": "a"}, "I1 has 2 values; expected 1"),
        ([{"C1": "a"}, {"C1": 2.0**53}], "row 1, from 0: a token was stored as a float"),
        ({"I1": 1, "C1": object()}, "value is of the type object"),
        ({"C1": {"a": 1}}, "value is of the type dict"),
        ([["1", "2"]], "the list holds a list; expected a dict"),
        ([dict.fromkeys(KEYS, at) for at in range(20)], "C1 holds numbers, like encoded ids"),
        ([{"I1": np.log1p(count)} for count in range(1, 5)], "transformed twice"),
    ],
)
def test_a_bad_request_is_refused(model, given, words):
    with pytest.raises(ranking.DataError, match=words) as caught:
        model.predict(given)
    assert len(str(caught.value).splitlines()) <= 3


def test_tokens_are_refused_where_ids_are_due(run_on_ids):
    with pytest.raises(ranking.DataError, match="holds raw tokens, but the model is trained on"):
        ranking.load(run_on_ids).predict({"C1": "68fd1e64"})


def test_a_value_means_the_same_whatever_its_neighbours_are(run, model, tmp_path, no_table):
    noon = datetime(2015, 2, 15, 12)
    cells = [17, "17", 17.0, True, 0.1, np.float32(0.1), np.int8(3), 2**70, Decimal("2.50"), b"ab"]
    cells += ["Zürich", date(2015, 2, 15), noon, noon.replace(tzinfo=UTC), np.datetime64(noon)]
    cells += [noon.replace(tzinfo=timezone(timedelta(hours=2))), None, np.nan, pd.NA, pd.NaT]
    texts = ["" if pd.isna(c) else c.decode() if isinstance(c, bytes) else str(c) for c in cells]
    numbers = [(cells[:9] + cells[-4:])[at % 13] for at in range(len(cells))]
    rows = [
        ["" if pd.isna(number) else str(number), "", "", text, "ab", "", ""]
        for number, text in zip(numbers, texts, strict=True)
    ]
    expected = predicted(run, write_csv(tmp_path / "a.csv", [KEYS, *rows]), tmp_path)
    requests = [{"I1": n, "C1": c, "C2": "ab"} for n, c in zip(numbers, cells, strict=True)]
    assert_alone_and_together(model, requests, expected)


def test_named_and_nested_columns_and_bags_in_text(tmp_path, no_table):
    tags = ["a|b", "b", "", "NA|", "NA", "c|a|b", "7"]
    rows = [
        {
            "click": at % 2,
            "size": [at, 1.5],
            "user": {"country": "xyz"[at % 3]},
            "tags": tags[at % 7],
        }
        for at in range(70)
    ]
    pq.write_table(pa.Table.from_pylist(rows), data := tmp_path / "rows.parquet")
    keys = {"data.dense_columns": ["size"], "data.sparse_columns": ["user.country", "tags"]}
    keys |= {"features.num_dense": 2, "features.num_sparse": 2, "data.bag_separator": "|"}
    run = trained(tmp_path / "run", data, keys)
    model, expected = ranking.load(run), predicted(run, data, tmp_path)
    rows[0]["tags"], rows[4]["tags"], rows[6]["tags"] = ["a", "b"], np.nan, 7
    del rows[2]["tags"]
    rows[3]["user.country"] = rows[3].pop("user")["country"]
    assert_alone_and_together(model, rows[:14], expected[:14])
    close(model.predict({"tags": "b"}), model.predict([{"size": [None, None], "tags": ["b"]}]))
    with pytest.raises(ranking.DataError, match=r"'user\.contry', and 'user\.country' is absent"):
        model.predict({"tags": "b", "user": {"contry": "x"}})


@pytest.mark.parametrize("framework", ["torch", "keras"])
def test_threads_get_what_one_thread_does(home, tmp_path, framework):
    """From the first call, which sets the mode, and in more sizes than a learner keeps."""
    run = trained(tmp_path / "run", home / "train.tsv", {"model.dropout": 0.5})
    requests = as_requests(raw(60, seed=4))
    calls = [requests[at % 50 :][: 1 + at % 9] for at in range(300)]
    serial = ranking.load(run).predict(requests)
    model, interval = ranking.load(run, framework=framework), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(model.predict, calls))
    finally:
        sys.setswitchinterval(interval)
    for at, result in enumerate(results):
        close(result, serial[at % 50 :][: 1 + at % 9])


def test_two_models_never_run_at_once(run, monkeypatch):
    """Numba's own pool of threads would abort the process."""
    inside, counts = [], []

    def predict(learner, batch):
        inside.append(batch)
        time.sleep(0.002)
        counts.append(len(inside))
        return np.zeros(len(inside.pop()["row"]), np.float32)

    monkeypatch.setattr("ranking.torch_backend.learner.TorchLearner.predict", predict)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda m: m.predict({"I1": 1}), [ranking.load(run), ranking.load(run)] * 10))
    assert counts == [1] * 20
