"""`data.split=random` and `bars`. A row's first dense value is its number in the file."""

import json
import pickle
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ranking import ConfigError
from ranking.data.splits.drawn import draw_parts
from ranking.data.splits.lots import BarsLots, RandomLots
from ranking.data.splits.splits import open_splits
from ranking.data.splits.warnings import split_warnings
from ranking.training.job import Worker
from tests.support import logs, runs, scoring
from tests.support.commands import run_command
from tests.support.scoring import DENSE, NAMES, SPARSE

ROWS = [[row[0], str(number), *row[2:]] for number, row in enumerate(scoring.raw(3003))]
LABELS = np.array([int(row[0]) for row in ROWS])
ENCODING = {
    "features.num_dense": DENSE,
    "features.num_sparse": SPARSE,
    "features.dense_transform": "none",
}
BARS = {"data.split": "bars"}
RANDOM = {"data.split": "random", "data.eval_fraction": 0.2, "data.test_fraction": 0.1}
COUNTED = {"features.min_count": 2, "features.missing_as_unseen": True}
each_split = pytest.mark.parametrize("split", [BARS, RANDOM], ids=["bars", "random"])


def bars_rule(labels, seed=2018):
    """The numbers of the training, evaluation and test rows."""
    fold_of = np.empty(len(labels), int)
    for label in (0, 1):
        rows = np.flatnonzero(labels == label)
        sizes = [len(rows) // 10 + (fold < len(rows) % 10) for fold in range(10)]
        fold_of[np.random.RandomState(seed).permutation(rows)] = np.repeat(range(10), sizes)
    return [np.flatnonzero(chosen).tolist() for chosen in (fold_of > 1, fold_of == 1, fold_of == 0)]


def keys_of(path, *settings):
    keys = ENCODING | {"data.format": "auto", "data.train": path}
    return keys | {key: value for each in settings for key, value in each.items()}


def splits_of(path, *settings):
    return open_splits(runs.config_of(keys_of(path, *settings)))


def whole(split):
    return split.take(np.arange(split.source.rows))


def numbers_of(path, *settings):
    splits = splits_of(path, *settings)
    parts = splits.train, splits.eval, splits.test
    return [whole(part)["dense"][:, 0].astype(int).tolist() if part else [] for part in parts]


def overrides(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def prepared(file, folder, settings):
    keys = ENCODING | settings | {"input": file, "output": folder, "cluster.num_workers": 0}
    run_command("prepare", *overrides(keys))
    return folder


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return logs.write_tsv(tmp_path_factory.mktemp("drawn") / "log.tsv", ROWS)


def marks_only(non_clicks, clicks):
    """A source that cannot be read, with its clicks evenly spread."""
    total = non_clicks + clicks
    rows = np.append(np.arange(0, total, 512), total)
    return SimpleNamespace(click_marks=lambda: (rows, rows * clicks // total))


def counts_of(parts):
    return [(part.rows, part.click_marks()[1][-1]) for part in parts]


def test_bars_gives_the_rows_and_clicks_that_its_logs_have():
    class_rows = 34_095_179, 11_745_438
    lots = BarsLots(2018, class_rows)
    published = [(36_672_493, 9_396_350), (4_584_062, 1_174_544), (4_584_062, 1_174_544)]
    assert counts_of(draw_parts(marks_only(*class_rows), lots)) == published
    assert len(pickle.dumps(lots)) < 12e6  # what each reading task is sent


@pytest.mark.parametrize("class_rows", [(1_500_000, 7), (0, 50), (49, 1), (25, 25)])
def test_a_random_draw_has_just_the_sizes_asked_for(class_rows):
    parts = draw_parts(marks_only(*class_rows), RandomLots(0, class_rows, 11, 5))
    assert [part.rows for part in parts] == [sum(class_rows) - 16, 11, 5]


def test_bars_follows_its_rule(file):
    assert numbers_of(file, BARS, {"seed": 5}) == bars_rule(LABELS)
    assert numbers_of(file, BARS, {"data.split_seed": 7}) == bars_rule(LABELS, 7)
    train, held_out, test = bars_rule(LABELS[:1000])
    bounds = {"data.max_rows": 1000, "data.max_eval_rows": 30}
    assert numbers_of(file, BARS, bounds) == [train, held_out[:30], test]


def test_a_random_split_follows_its_own_seed_and_the_fractions(file):
    parts = train, held_out, test = numbers_of(file, RANDOM)
    assert list(map(len, parts)) == [2102, 601, 300]
    assert sorted(train + held_out + test) == list(range(len(ROWS)))
    for part in parts:
        assert abs(LABELS[part].sum() - LABELS.mean() * len(part)) <= 1
        tenths = np.bincount(np.array(part) * 10 // len(ROWS), minlength=10)
        assert np.abs(tenths - len(part) / 10).max() < 4 * np.sqrt(len(part) / 10)
    assert numbers_of(file, RANDOM, {"seed": 5}) == parts
    assert 10 < len({*numbers_of(file, RANDOM, {"data.split_seed": 1})[2]} & {*test}) < 55
    _, few, same_test = numbers_of(file, RANDOM, {"data.eval_rows": 2})
    assert (len(few), same_test) == (2, test)
    # Stored runs depend on the draw.
    assert (held_out[:4], test[:4]) == ([1, 2, 5, 14], [0, 18, 19, 42])


@each_split
def test_the_split_is_the_same_however_the_rows_are_stored(file, tmp_path, split):
    columns = [[cell or None for cell in column] for column in zip(*ROWS[700:], strict=True)]
    numbers = [pa.array(column).cast(pa.int64()) for column in columns[: 1 + DENSE]]
    pq.write_table(pa.table([*numbers, *columns[1 + DENSE :]], NAMES), tmp_path / "1.parquet", 500)
    logs.write_tsv(tmp_path / "0.tsv", [NAMES, *ROWS[:600], ["2", *ROWS[0][1:]], *ROWS[600:700]])
    skipping = {"data.on_bad_rows": "skip"}
    assert numbers_of(tmp_path, split, skipping) == numbers_of(file, split)


def test_files_whose_header_would_do_are_scanned_for_their_clicks(tmp_path, monkeypatch):
    monkeypatch.setattr("ranking.data.scan.scan._SAMPLE_ROWS", 1024)
    np.save(tmp_path / "day_0_labels.npy", LABELS.astype(np.int32)[:, None])
    np.save(
        tmp_path / "day_0_dense.npy",
        np.arange(len(ROWS), dtype=np.float32).repeat(DENSE).reshape(-1, DENSE),
    )
    np.save(tmp_path / "day_0_sparse.npy", np.ones((len(ROWS), SPARSE), np.int32))
    sized = {"features.vocab_sizes": 5}
    assert not splits_of(tmp_path, sized).train_scan.statistics.is_complete
    assert numbers_of(tmp_path, BARS, sized) == bars_rule(LABELS)


@each_split
@pytest.mark.parametrize(
    "settings",
    [
        COUNTED | {"features.dense_as": "both"},
        {"features.dense_transform": "auto"},
        {"data.negative_sample_rate": 0.3},
    ],
    ids=["counted", "hashed", "down-sampled"],
)
def test_a_split_equals_three_files_of_its_rows(file, tmp_path, split, settings):
    numbers, rows = numbers_of(file, split), [list(row) for row in ROWS]
    for number in numbers[1] + numbers[2]:  # what would show, if these rows were counted
        rows[number][2], rows[number][-1] = "-7.5", f"{0xABC00000 + number // 8:x}"
    for name, part in zip(("train", "valid", "test"), numbers, strict=True):
        logs.write_tsv(tmp_path / f"{name}.tsv", [rows[number] for number in part])
    files = {"data.eval": tmp_path / "valid.tsv", "data.test": tmp_path / "test.tsv"}
    apart = splits_of(tmp_path / "train.tsv", files, settings, {"data.cache_dir": tmp_path / "c"})
    one_file = logs.write_tsv(tmp_path / "all.tsv", rows)
    splits_of(one_file, split, settings, {"data.split_seed": 1})  # another draw fills the cache
    for _ in ("counted", "cached"):
        drawn = splits_of(one_file, split, settings)
        assert drawn.encoding.features == apart.encoding.features
        runs.assert_same_batches(
            *([whole(part) for part in (s.train, s.eval, s.test)] for s in (drawn, apart))
        )


def test_held_out_ids_fit_their_tables(tmp_path):
    rows = scoring.encoded(200)
    held_out = bars_rule(np.array([int(row[0]) for row in rows]))[1]
    rows[held_out[0]][-1] = "150"
    assert whole(splits_of(logs.write_tsv(tmp_path / "a", rows), BARS).eval)["ids"][0, -1] == 150


@each_split
def test_an_epoch_has_each_training_row_once_on_any_number_of_workers(file, split):
    keys = keys_of(file, split, {"trainer.global_batch_size": 128})
    alone = runs.batches_of(keys)
    numbers = np.concatenate([batch["dense"][batch["weight"] > 0, 0] for batch in alone])
    assert sorted(numbers) == numbers_of(file, split)[0]
    shares = zip(*(runs.batches_of(keys, Worker(rank, 3), 5) for rank in range(3)), strict=True)
    joined = [
        {name: np.concatenate([b[name] for b in step]) for name in step[0]} for step in shares
    ]
    runs.assert_same_batches(joined, alone[5:])


@each_split
def test_a_run_resumes_and_evaluate_and_plan_agree_with_it(file, tmp_path, split):
    keys = split | COUNTED | {"trainer.max_steps": None}
    run = scoring.trained(tmp_path / "run", file, keys)
    metrics = json.loads((run / "metrics.json").read_text())
    sizes = [metrics[name]["rows"] for name in ("train", "eval", "test")]
    assert sizes == list(map(len, numbers_of(file, split)))
    assert scoring.evaluated(run, tmp_path) == pytest.approx(metrics["eval"])
    planned = keys_of(file, split, COUNTED, {"trainer.global_batch_size": 64})
    run_command("plan", *overrides(planned), f"output={tmp_path / 'plan.json'}")
    plan = json.loads((tmp_path / "plan.json").read_text())
    assert plan["steps"] == metrics["train"]["steps"]
    tables = [len(runs.saved_tensors(run)[f"embeddings.{at}"]) for at in range(SPARSE)]
    assert [table["rows"] for table in plan["tables"]] == tables

    broken = scoring.trained(tmp_path / "broken", file, keys | {"trainer.max_steps": 7})
    keys |= {"resume": True}
    for key, value in (("data.split_seed", 1), ("data.split", "tail")):
        with pytest.raises(ConfigError, match=f"{key}: was .*, is now {value}"):
            scoring.trained(broken, file, keys | {key: value})
    runs.assert_same_weights(scoring.trained(broken, file, keys), run)


def test_other_drawn_evaluation_rows_are_told_apart_from_as_many(file):
    keys = keys_of(file, RANDOM, {"data.max_eval_rows": 50})
    moved = {"data.eval_fraction": 0.1, "data.test_fraction": 0.2}
    assert numbers_of(file, keys)[0] == numbers_of(file, keys, moved)[0]
    assert runs.job_of(keys).eval_rows != runs.job_of(keys | moved).eval_rows


@each_split
def test_prepared_data_has_the_parts_of_training(file, tmp_path, split):
    folder = prepared(file, tmp_path / "out", split | COUNTED)
    raw = splits_of(file, split, COUNTED)
    for splits in (splits_of(folder), splits_of(folder, split, COUNTED)):
        runs.assert_same_batches(
            *([whole(part) for part in (s.train, s.eval, s.test)] for s in (splits, raw))
        )
        assert split_warnings(splits) == []
    with pytest.raises(ConfigError, match=r"prepared with .* data\.split_seed=2018"):
        splits_of(folder, split, {"data.split_seed": 1})
    with pytest.raises(ConfigError, match=r"origin\.split\.split_seed"):
        prepared(file, folder, split | COUNTED | {"data.split_seed": 1})


def test_prepared_rows_are_drawn_from_only_where_that_is_sound(file, tmp_path):
    assert numbers_of(prepared(file, tmp_path / "hashed", {}), BARS) == bars_rule(LABELS)
    with pytest.raises(ConfigError, match=r"data\.split=random .* vocabulary"):
        splits_of(prepared(file, tmp_path / "counted", COUNTED), RANDOM)
    with pytest.raises(ConfigError, match=r"data\.split=bars .* shuffled"):
        splits_of(prepared(file, tmp_path / "shuffled", {"data.shuffle": True}), BARS)


@pytest.mark.parametrize(
    ("settings", "message", "remedy"),
    [
        (BARS | {"data.eval_fraction": 0.2}, "data.eval_fraction is set", "random"),
        (BARS | {"data.eval_fraction": 0}, "data.eval_fraction is set", "tail"),
        (BARS | {"data.test_fraction": 0.2}, "data.test_fraction is set", "random"),
        (BARS | {"data.eval_rows": 9}, "data.eval_rows is set", "random"),
        (BARS | {"data.eval": "valid.tsv"}, "data.eval is set", "tail"),
        (BARS | {"data.test": "valid.tsv"}, "data.test is set", "tail"),
        (BARS | {"data.train": "."}, "valid.tsv holds such rows", "tail"),
        ({"data.split": "random", "data.train": "."}, "valid.tsv is evaluated on", "tail"),
        ({"data.split": "random", "data.eval_fraction": 0}, "no rows to draw", "tail"),
        ({"data.split_seed": 1}, "data.split_seed is set", "random"),
    ],
)
def test_keys_that_contradict_the_split_are_refused(
    tmp_path, monkeypatch, settings, message, remedy
):
    monkeypatch.chdir(tmp_path)
    logs.write_tsv(tmp_path / "train.tsv", ROWS[:50])
    logs.write_tsv(tmp_path / "valid.tsv", ROWS[50:70])
    with pytest.raises(ConfigError, match=f"(?s){message}.*data.split={remedy}"):
        splits_of("train.tsv", settings)
    assert splits_of("train.tsv", settings, {"data.split": remedy}).train.source.rows >= 35


def test_a_draw_needs_files_and_enough_rows(file):
    with pytest.raises(ConfigError, match=r"data\.split is set, but data=synthetic"):
        runs.config_of(BARS)
    with pytest.raises(ConfigError, match="leaves none of 2 rows"):
        splits_of(file, BARS, {"data.max_rows": 2})
    with pytest.raises(ConfigError, match=r"data\.eval_rows=3003 .* leaves none"):
        splits_of(file, RANDOM, {"data.eval_rows": 3003})


def test_a_draw_from_doubled_rows_gets_a_warning(file, tmp_path):
    assert split_warnings(splits_of(file, RANDOM)) == []
    (warning,) = split_warnings(splits_of(logs.write_tsv(tmp_path / "a", ROWS * 2), RANDOM))
    assert "repeat rows that are trained on" in warning
