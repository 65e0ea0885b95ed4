"""A value gives the same id in every format and type, to every way of scoring."""

import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ranking
from ranking import cli
from tests.support import logs, runs, typed_tables
from tests.support.commands import run_command
from tests.support.scoring import (
    close,
    command,
    exported,
    exported_encoder,
    predicted,
    raw,
    trained,
    write_csv,
)

TWO = {"features.num_dense": 1, "features.num_sparse": 2}
HEADER = ["label", "I1", "C1", "C2"]


def prepared(folder, data, *keys):
    sizes = [f"{key}={value}" for key, value in TWO.items()]
    words = [f"input={data}", f"output={folder}", "cluster.num_workers=0", *sizes, *keys]
    run_command("prepare", *words)
    return folder


@pytest.mark.parametrize("seed", range(8))
def test_the_same_rows_score_alike_however_they_are_stored(seed, tmp_path):
    random = np.random.default_rng(seed)
    are_ids, has_bags = seed % 4 == 3, seed % 3 == 1
    log = typed_tables.random_log(random, 120, are_ids, has_bags)
    writers = [typed_tables.write_parquet, typed_tables.write_records]
    if not has_bags:
        writers.append(typed_tables.write_text)
    files = [tmp_path / f"{write.__name__}-{copy}" for copy in range(2) for write in writers]
    for file, write in zip(files, writers * 2, strict=True):
        write(file, log.stored(random))

    settings = {
        "data.dense_columns": log.dense,
        "data.sparse_columns": log.sparse,
        "data.encoded": are_ids,
        "features.num_dense": len(log.dense),
        "features.num_sparse": len(log.sparse),
        "features.dense_transform": "signed_log",
        "features.dense_as": ["numbers", "both"][seed % 2],
        "features.min_count": 2 if seed in (2, 4) else None,
    }
    source, other = files[seed % len(files)], files[(seed + 1) % len(files)]
    run = trained(tmp_path / "run", source, settings)
    runs.assert_same_weights(run, trained(tmp_path / "other", other, settings))

    expected = predicted(run, source, tmp_path)
    assert len(np.unique(expected.round(5))) > 80
    for file in files:
        close(predicted(run, file, tmp_path), expected, file.name)
    # Tracing is slow, and sees only the encoder's output: once with bags, and once without.
    export = exported if seed in (1, 2) else exported_encoder
    model, score_requests = ranking.load(run), export(run, tmp_path / "export")
    for _ in range(4):
        stored = log.stored(random)
        close(model.predict(typed_tables.as_table(stored)), expected, "Arrow")
        close(model.predict(frame := typed_tables.as_frame(stored)), expected, "pandas")
        close(model.predict(requests := typed_tables.as_requests(stored)), expected, "requests")
        close(score_requests(requests), expected, "export")
        # One row says least about its column's type, and must not be guessed from.
        for row in random.integers(len(frame), size=5):
            close(model.predict(frame[row : row + 1]), expected[row : row + 1], f"row {row}")
            close(model.predict([requests[row]]), expected[row : row + 1], f"request {row}")


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A run on a column of numbers beside one of words."""
    folder, random = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0)
    zips = random.integers(100, 140, 300)
    cells = zips % 2, random.integers(0, 50, 300), zips, random.choice(["tv", "phone"], 300)
    frame = pd.DataFrame(dict(zip(HEADER, cells, strict=True)))
    frame.to_csv(folder / "rows.csv", index=False)
    return trained(folder / "run", folder / "rows.csv", TWO), frame


def test_rows_without_a_word_are_still_tokens(mixed, tmp_path):
    run, frame = mixed
    frame.assign(C2=None).to_csv(tmp_path / "no-words.csv", index=False)
    expected = ranking.load(run).predict(frame.astype(str).assign(C2="NA"))
    close(predicted(run, tmp_path / "no-words.csv", tmp_path), expected)
    close(predicted(run, tmp_path / "no-words.csv", tmp_path, "data.encoded=false"), expected)


def test_evaluation_rows_of_another_type_get_the_ids_of_training(mixed, tmp_path):
    run, frame = mixed
    frame.astype({"C1": float}).to_parquet(tmp_path / "rows.parquet")
    files = {"data.train": run.parent / "rows.csv", "data.eval": tmp_path / "rows.parquet"}
    job = runs.job_of(TWO | files | {"data.format": "auto"})
    runs.assert_same_batches(*([split.take(np.arange(300))] for split in (job.train, job.eval)))


@pytest.mark.parametrize("token", [np.inf, 2.0**53, np.float32(2**24)])
def test_a_token_that_lost_its_digits_is_refused_unless_training_had_such(
    mixed, tmp_path, capsys, token
):
    run, frame = mixed
    frame = frame.assign(C1=np.where(frame.index == 7, token, frame["C1"].astype(type(token))))
    with pytest.raises(ranking.DataError, match=r"row 7, from 0: .*cannot be restored"):
        ranking.load(run).predict(frame)
    frame.to_parquet(data := tmp_path / "rows.parquet")
    assert command("evaluate", run, input=data) == 2
    assert "row 8: a token was stored as a float" in capsys.readouterr().err
    tolerant = trained(tmp_path / "run", data, TWO)
    assert "1 tokens are floats too large to be exact" in "".join(capsys.readouterr())
    close(ranking.load(tolerant).predict(frame), predicted(tolerant, data, tmp_path))


def test_integers_are_the_values_of_hex_tokens_only_where_that_is_said(tmp_path, capsys):
    rows = [row[:2] + row[4:6] for row in raw(300)]
    text, frame = write_csv(tmp_path / "a", [HEADER, *rows]), pd.DataFrame(rows, columns=HEADER)
    values = {name: [int(cell or "-1", 16) for cell in frame[name]] for name in HEADER[2:]}
    frame.assign(**values).to_parquet(numbers := tmp_path / "b")

    both = TWO | {"data.format": "auto", "data.train": [text, numbers], "data.eval_fraction": 0}
    with pytest.raises(ranking.DataError, match="C1 holds numbers"):
        runs.job_of(both)
    ids = runs.job_of(both | {"data.encoded": False}).train.take(np.arange(600))["ids"]
    np.testing.assert_array_equal(ids[:300], ids[300:])

    run = trained(tmp_path / "run", numbers, TWO | {"data.encoded": False})
    for count in (1, 300):
        assert command("evaluate", run, f"data.max_rows={count}", input=text) == 2
        assert "holds tokens like 68fd1e64" in capsys.readouterr().err
    expected = predicted(run, numbers, tmp_path)
    close(predicted(run, text, tmp_path, "data.encoded=false"), expected)
    close(ranking.load(run).predict(frame, encoded=False), expected)

    short = frame.assign(C1=frame["C1"].str[:3])
    short.to_csv(text, index=False)
    model = ranking.load(trained(tmp_path / "short", text, TWO))
    values["C1"] = [int(cell or "-1", 16) for cell in short["C1"]]
    close(model.predict(short.assign(**values), encoded=False), model.predict(short))


@pytest.mark.parametrize("write", [typed_tables.write_parquet, typed_tables.write_records])
def test_fractions_are_tokens_but_one_among_ids_is_a_bad_row(tmp_path, write):
    def job_with(cells):
        columns = zip(HEADER, ([0, 1] * 20, [1.0] * 40, cells, [3.0] * 40), strict=True)
        write(tmp_path / "rows", {name: (values, pa.float32()) for name, values in columns})
        return runs.job_of(TWO | {"data.format": "auto", "data.train": tmp_path / "rows"})

    assert not job_with([0.5, 1.5] * 20).encoding.encoded
    with pytest.raises(ranking.DataError, match=r"C1 is 0\.5; expected an id"):
        job_with([0.5] + [2.0] * 39)


def test_minus_one_is_a_value_only_where_lower_ones_occur(tmp_path):
    rows = [[at % 2, at % 6 - 3, at % 6 - 1, at % 5] for at in range(60)]
    data = write_csv(tmp_path / "rows.csv", [["label", "I1", "I2", "C1"], *rows])
    sizes = {"features.num_dense": 2, "features.num_sparse": 1}
    words = [f"{key}={value}" for key, value in sizes.items()]
    assert cli.main(["inspect", f"input={data}", f"output={tmp_path}/facts.json", *words]) == 0
    facts = json.loads((tmp_path / "facts.json").read_text())["dense"]
    assert [feature["missing_share"] for feature in facts] == [0, 10 / 60]

    run = trained(tmp_path / "run", data, sizes)
    # Training has settled it, whatever the scored rows hold.
    cells = {"I1": [-1, None, 0, 0, 0], "I2": [0, 0, -1, None, -5], "C1": [1] * 5}
    value, missing, mark, null, _ = scores = ranking.load(run).predict(cells)
    assert value != missing == mark == null
    requests = list(zip(*cells.values(), strict=True))
    close(exported_encoder(run, tmp_path / "export")(requests), scores)


@pytest.mark.parametrize("format", ["parquet", "tfrecord", "tsv"])
def test_missing_stays_apart_from_zero_through_prepare(tmp_path, format):
    rows = [[at % 2, ["", 0, -1, 9][at % 4], "a", "xy"[at % 2]] for at in range(64)]
    data = write_csv(tmp_path / "rows.csv", [HEADER, *rows])
    folder = prepared(
        tmp_path / "shards", data, "features.dense_transform=none", f"format={format}"
    )
    settings = TWO | {"features.dense_as": "both", "features.dense_transform": "none"}
    settings |= {"data.format": "auto", "data.shuffle": False, "data.eval_fraction": 0}
    batches = [runs.batches_of(settings | {"data.train": path}) for path in (folder, data)]
    runs.assert_same_batches(*batches)
    assert batches[0][0]["ids"][:4, 2].tolist() == [0, 4, 3, 8]


def test_prepared_rows_are_never_transformed_twice(mixed, tmp_path, capsys):
    _, frame = mixed
    folder = prepared(tmp_path / "shards", mixed[0].parent / "rows.csv")
    run, shard = trained(tmp_path / "run", folder, TWO), next(folder.glob("train/*"))
    model = ranking.load(run)
    expected = model.predict(frame)
    for table in (pd.read_parquet(shard), pd.read_parquet(shard.parent), pq.read_table(shard)):
        close(model.predict(table), expected)
    with pytest.raises(ranking.DataError, match="C2 holds numbers, like encoded ids"):
        model.predict(pq.read_table(shard).to_pydict())
    with pytest.raises(ranking.DataError, match="transformed twice"):
        model.predict(frame.assign(I1=np.log1p(frame["I1"])))

    assert command("evaluate", run, input=shutil.copy(shard, tmp_path / "stray.parquet")) == 2
    assert "encoded twice" in capsys.readouterr().err
    other = prepared(tmp_path / "other", mixed[0].parent / "rows.csv", "features.vocab_sizes=9")
    with pytest.raises(ranking.DataError, match="another encoding"):
        model.predict(pd.read_parquet(other / "train"))


def test_a_null_bag_is_empty_and_a_null_token_is_not(tmp_path):
    bags = [None, ["tx", "ty"], [None], []] * 20
    cells = [[0, 1, 1, 0] * 20, [1.0] * 80, bags, ["a"] * 80]
    pq.write_table(pa.table(cells, HEADER), data := tmp_path / "rows.parquet")
    run = trained(tmp_path / "run", data, TWO)
    null, _, token, empty = expected = predicted(run, data, tmp_path)[:4]
    assert null == empty != token
    close(exported(run, tmp_path / "export")([[1, bag, "a"] for bag in bags[:4]]), expected)
    text = logs.write_tsv(tmp_path / "rows.tsv", [HEADER, ["0", "1", "", "a"]])
    close(predicted(run, text, tmp_path), [null])
