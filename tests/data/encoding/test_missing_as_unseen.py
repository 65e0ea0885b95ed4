"""One row for missing, rare and unseen tokens, against FuxiCTR's rule written out on the cells."""

import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ranking
from ranking import ConfigError, DataError
from ranking.data import read_parquet, read_tsv
from tests.support import logs, oracle, runs, scoring
from tests.support.commands import run_command
from tests.support.scoring import DENSE, NAMES, SPARSE

TRAIN, NEW = scoring.raw(400), scoring.raw(150, seed=1)
MIN_COUNT = 6
COUNTED = {"num_dense": DENSE, "num_sparse": SPARSE, "min_count": MIN_COUNT}
ARGUMENTS = COUNTED | {"missing_as_unseen": True, "dense_as": "tokens"}
KEYS = {f"features.{name}": value for name, value in ARGUMENTS.items()}


def tokens_of(row):
    """Sparse and then dense, with None for what FuxiCTR takes as missing."""
    counts = [int(cell or 0) for cell in row[1 : 1 + DENSE]]
    buckets = [int(math.log(x) ** 2) if x > 2 else x for x in counts]
    return [int(c, 16) if c else None for c in row[1 + DENSE :]] + [b or None for b in buckets]


def expected_ids(rows):
    known = [
        sorted(t for t, n in Counter(column).items() if t is not None and n >= MIN_COUNT)
        for column in zip(*map(tokens_of, TRAIN), strict=True)
    ]
    ids = [
        [own.index(t) + 1 if t in own else 0 for own, t in zip(known, tokens_of(row), strict=True)]
        for row in rows
    ]
    return np.array(ids)


def table_of(rows):
    columns = [[cell or None for cell in column] for column in zip(*rows, strict=True)]
    numbers = [pa.array(column).cast(pa.int64()) for column in columns[: 1 + DENSE]]
    return pa.table([*numbers, *columns[1 + DENSE :]], NAMES)


def prepare(home, name, *overrides):
    keys = [f"features.{key}={value}" for key, value in COUNTED.items()]
    files = [f"input={home}/a.tsv", f"data.eval={home}/b.tsv", f"output={home / name}"]
    kept = ["features.dense_transform=none", "cluster.num_workers=0"]
    run_command("prepare", *keys, *files, *kept, *overrides)
    return home / name


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared_row")
    for name, rows in (("a", TRAIN), ("b", NEW)):
        logs.write_tsv(folder / f"{name}.tsv", rows)
        pq.write_table(table_of(rows), folder / f"{name}.parquet")
    for format in ("parquet", "tfrecord", "tsv"):
        prepare(folder, format, f"format={format}", "features.missing_as_unseen=true")
    return folder


@pytest.mark.parametrize(
    ("train", "held_out"),
    [("a.tsv", "b.parquet"), ("a.parquet", "b.tsv"), ("parquet", "b.tsv")]
    + [(folder, None) for folder in ("parquet", "tfrecord", "tsv")],
)
def test_ids_and_tables_follow_fuxictrs_rule(home, train, held_out):
    files = {"data.train": home / train, "data.eval": held_out and home / held_out}
    job = runs.job_of(KEYS | files | {"data.format": "auto"})
    for split, rows in ((job.train, TRAIN), (job.eval, NEW)):
        np.testing.assert_array_equal(split.take(np.arange(len(rows)))["ids"], expected_ids(rows))
    assert job.features.vocab_sizes == tuple(expected_ids(TRAIN).max(axis=0) + 1)
    # The rows do hold rare tokens in each column.
    is_present = np.array([[token is not None for token in tokens_of(row)] for row in TRAIN])
    assert (is_present & (expected_ids(TRAIN) == 0)).any(axis=0).all()


def test_the_default_keeps_its_own_rows_whatever_is_cached(home):
    keys = KEYS | {"data.format": "tsv", "data.train": home / "a.tsv", "data.eval_fraction": 0}
    shared, apart = (
        runs.job_of(keys | {"features.missing_as_unseen": value}) for value in (True, False)
    )
    sizes = tuple(size + 1 for size in shared.encoding.vocab_sizes)
    assert apart.features.vocab_sizes == sizes + (512,) * DENSE
    ids = apart.train.take(np.arange(len(TRAIN)))["ids"][:, :SPARSE]
    is_missing = np.array(TRAIN)[:, 1 + DENSE :] == ""
    np.testing.assert_array_equal(ids, np.where(is_missing, 0, expected_ids(TRAIN)[:, :SPARSE] + 1))


def test_model_gardens_mark_of_a_missing_value_gets_no_row(tmp_path):
    rows = [["0", "-1", "-1", "3"], ["1", "-1", "-2", "4"], ["1", "2", "2", "-1"]]
    keys = {"features.num_dense": 2, "features.num_sparse": 1, "features.min_count": 1}
    data = {"data.format": "tsv", "data.train": logs.write_tsv(tmp_path / "a", rows)}
    job = runs.job_of(KEYS | keys | data | {"data.eval_fraction": 0})
    assert job.features.vocab_sizes == (3, 2, 4)
    assert job.train.take(np.arange(3))["ids"].tolist() == [[1, 0, 2], [2, 0, 1], [0, 1, 3]]


def test_it_holds_for_a_vocabulary_that_numbered_ids_get_without_dense_features(tmp_path):
    rows = [[str(n % 2), str(1000 + n % 3), str(2000 + n % 4)] for n in range(40)]
    rows += [["0", "1009", "-1"], ["1", "1002", "2000"]]
    keys = {"features.num_dense": 0, "features.num_sparse": 2, "features.missing_as_unseen": True}
    data = {"data.format": "tsv", "data.train": logs.write_tsv(tmp_path / "a", rows)}
    job = runs.job_of(keys | data | {"data.eval_rows": 2})
    assert job.features.vocab_sizes == (4, 5)
    assert job.eval.take(np.arange(2))["ids"].tolist() == [[0, 0], [3, 1]]


def test_every_way_to_score_gives_the_formula_of_those_ids(home, tmp_path):
    run = scoring.trained(tmp_path / "run", home / "parquet", {"features.dense_as": "tokens"})
    stored = scoring.TrainedRun.open(run)
    assert stored.config.features.missing_as_unseen
    batch = {"ids": expected_ids(NEW), "dense": np.zeros((150, 0)), "label": np.zeros(150)}
    logits = oracle.logits(
        runs.saved_tensors(run), batch, stored.encoding.features, stored.config.model
    )
    expected, model = 1 / (1 + np.exp(-logits)), ranking.load(run)
    assert expected.std() > 0.001
    for found in (
        scoring.predicted(run, home / "b.tsv", tmp_path),
        scoring.predicted(run, home / "tsv", tmp_path),
        model.predict(table_of(NEW)),
        model.predict(pq.read_table(home / "parquet" / "eval")),
        scoring.exported_encoder(run, tmp_path / "export")([row[1:] for row in NEW]),
    ):
        scoring.close(found, expected)
    with pytest.raises(DataError, match="missing_as_unseen"):
        scoring.predicted(run, prepare(home, "apart"), tmp_path)


def test_it_is_refused_where_it_cannot_hold(home, tmp_path):
    keys = KEYS | {"data.format": "auto", "data.train": home / "a.tsv"}
    with pytest.raises(ConfigError, match=r"missing_as_unseen needs .* Add features\.min_count"):
        runs.job_of(keys | {"features.min_count": None})
    with pytest.raises(ConfigError, match=r"missing_as_unseen is True, but .* prepared with False"):
        runs.job_of(keys | {"data.train": prepare(home, "apart")})
    run = scoring.trained(tmp_path / "run", None, keys)
    with pytest.raises(ConfigError, match="missing_as_unseen: was True"):
        scoring.trained(run, None, keys | {"features.missing_as_unseen": False, "resume": True})


def test_the_readers_give_the_same_ids(home, ray_cluster):
    train = read_tsv(home / "a.tsv", **ARGUMENTS)
    for dataset, rows in (
        (train, TRAIN),
        (read_parquet(home / "b.parquet", encoding_from=train), NEW),
        (read_parquet(home / "parquet" / "eval", dense_as="tokens"), NEW),
    ):
        np.testing.assert_array_equal(dataset.take_batch(1000)["ids"], expected_ids(rows))
    with pytest.raises(ConfigError, match="dense_columns"):
        read_parquet(home / "parquet", dense_as="tokens", dense_columns=["I2"])
