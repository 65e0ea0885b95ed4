import json
import shutil
from collections import Counter

import numpy as np
import pytest
import yaml

import ranking
from ranking.cli.hydra_main import run_with_hydra
from ranking.core.checkpoint.files import Checkpoint
from ranking.core.errors import ConfigError, DataError
from ranking.core.system.storage import Location
from ranking.data.splits.stored_run import encoding_of
from ranking.export.encode import Encoder
from ranking.training.earlier_settings import with_parents_settings
from tests.support.commands import run_command
from tests.support.logs import as_text, encoded_rows, header, raw_rows, write_tsv
from tests.support.paths import STORED
from tests.support.runs import SMALL_MODEL, assert_same_weights, history, saved_tensors, train

DAY_ROWS, STEPS = 640, 10
SHAPE = {"num_dense": 2, "num_sparse": 3}
SETTINGS = SMALL_MODEL | {
    "data.format": "tsv",
    "features.num_dense": 2,
    "features.num_sparse": 3,
    "trainer.global_batch_size": 64,
    "trainer.precision": "fp32",
}
IN_TURN = {"data.shuffle": False, "features.vocab_sizes": 50}


@pytest.fixture
def days(tmp_path):
    """Three to train on, and one to evaluate on."""
    return [write_tsv(tmp_path / f"day{n}", raw_rows(DAY_ROWS, n, **SHAPE)) for n in range(4)]


def first(run_dir, days, settings=None):
    train(run_dir, SETTINGS | {"data.train": days[0], "data.eval": days[3]} | (settings or {}))
    return run_dir


def go_on(parent, day, run_dir, *overrides):
    words = [f"continue_from={parent}", f"data.train={day}", f"run_dir={run_dir}", *overrides]
    run_with_hydra("train", words)
    return json.loads((run_dir / "metrics.json").read_text())


def stored_settings(run_dir):
    return yaml.safe_load((run_dir / "config.yaml").read_text())


def stored_encoding(run_dir):
    return encoding_of(Checkpoint.of_run(Location.of(run_dir), "model_dir"))


def planned(name):
    schedule = {"warmup_steps": 14, "decay_start": 16, "decay_steps": 20}
    return {f"optimizer.{name}.schedule.{key}": value for key, value in schedule.items()}


@pytest.mark.parametrize(
    "settings",
    [
        {
            "model.dropout": 0.2,
            "features.multi_hot_sizes": 2,
            "features.multi_hot_expansion": "random",
        },
        {"optimizer.embedding.name": "lazy_adam", "optimizer.dense.name": "adam"}
        | {"trainer.ema_decay": 0.9, "features.shared_table_rows": 99, "model.batch_norm": True}
        | planned("embedding")
        | planned("dense"),
        {"framework": "keras", "optimizer.dense.name": "adam", "model.dropout": 0.2},
    ],
    ids=["random bags", "adam", "keras"],
)
def test_days_in_turn_equal_one_run_over_all(tmp_path, days, settings):
    run = first(tmp_path / "run0", days, IN_TURN | settings)
    for n in (1, 2):
        parent, run = run, tmp_path / f"run{n}"
        metrics = go_on(parent, days[n], run)
    whole = first(tmp_path / "whole", days, IN_TURN | settings | {"data.train": days[:3]})

    assert_same_weights(run, whole)
    expected = json.loads((whole / "metrics.json").read_text())
    assert metrics["eval"] == expected["eval"]
    assert (metrics["train"]["steps"], metrics["train"]["rows"]) == (3 * STEPS, 3 * DAY_ROWS)
    assert metrics["parent"] == {"run": str(parent), "step": 2 * STEPS, "rows": 2 * DAY_ROWS}
    assert "parent" not in expected
    assert stored_settings(run)["continue_from"] == str(parent)
    assert [(line["step"], line["epoch"]) for line in history(run, "train")] == [(3 * STEPS, 1)]


def test_a_program_gives_only_what_changes(tmp_path, days):
    parent = first(tmp_path / "parent", days, {"model.name": "dlrm", "seed": 3})
    go_on(parent, days[1], tmp_path / "by_command", "trainer.epochs=2")
    ranking.train(
        ranking.Config(
            continue_from=parent,
            run_dir=tmp_path / "by_program",
            data=ranking.DataConfig(train=days[1]),
            trainer=ranking.TrainerConfig(epochs=2),
        )
    )
    assert_same_weights(tmp_path / "by_command", tmp_path / "by_program")
    settings = stored_settings(tmp_path / "by_program")
    assert (settings["model"]["name"], settings["seed"]) == ("dlrm", 3)


def test_a_named_key_goes_back_to_its_default_and_a_repeat_keeps_it(tmp_path, days):
    parent = first(tmp_path / "parent", days, {"trainer.label_smoothing": 0.1})
    go_on(parent, days[1], tmp_path / "child", "trainer.label_smoothing=0", "data.eval_rows=64")
    assert stored_settings(tmp_path / "child")["trainer"]["label_smoothing"] == 0
    assert history(tmp_path / "child", "eval")[-1]["rows"] == 64

    run_with_hydra("train", ["--from", str(tmp_path / "child"), f"run_dir={tmp_path / 'again'}"])
    assert_same_weights(tmp_path / "child", tmp_path / "again")


def frequent(rows, feature, min_count):
    counts = Counter(row[3 + feature] for row in rows if row[3 + feature])
    return {token: count for token, count in counts.items() if count >= min_count}


def ids_of(encoding, feature, tokens):
    lengths = np.zeros((1, len(encoding.vocabulary.offsets) - 1), np.int32)
    lengths[0, feature] = len(tokens)
    values = np.array([int(token, 16) for token in tokens])
    return encoding.vocabulary.look_up(values, lengths).tolist()


def test_a_vocabulary_admits_newly_frequent_tokens_and_keeps_its_rows(tmp_path, days):
    runs = [first(tmp_path / "run0", days, {"features.min_count": 2, "trainer.ema_decay": 0.5})]
    for n in (1, 2):
        runs.append(tmp_path / f"run{n}")
        go_on(runs[-2], days[n], runs[-1], "optimizer.embedding.learning_rate=0")

    for feature in range(3):
        known = []  # in the order of their rows
        for n, run in enumerate(runs):
            new = frequent(raw_rows(DAY_ROWS, n, **SHAPE), feature, 2).keys() - set(known)
            assert new
            known += sorted(new)
            assert ids_of(stored_encoding(run), feature, known) == list(range(2, 2 + len(known)))
        name = f"embeddings.{feature}"
        before, after = saved_tensors(runs[0]), saved_tensors(runs[2])
        old = len(before[name])
        assert len(after[name]) == 2 + len(known)
        np.testing.assert_array_equal(after[name][:old], before[name])
        np.testing.assert_allclose(after[f"{name}:average"][old:], after[name][old:], atol=1e-7)

    cells = [row[1:] for row in raw_rows(DAY_ROWS, 3, **SHAPE)]
    run_command("export", f"model_dir={runs[2]}", "format=torch", f"output={tmp_path / 'export'}")
    inputs = Encoder(tmp_path / "export").encode(cells)
    for feature, ids in enumerate(inputs["ids"].T.tolist()):
        tokens = [row[2 + feature] or "-1" for row in cells]
        assert ids == ids_of(stored_encoding(runs[2]), feature, tokens)

    run_command("evaluate", f"model_dir={runs[2]}", f"output={tmp_path / 'scores.json'}")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["auc"] == pytest.approx(history(runs[2], "eval")[-1]["auc"], abs=1e-9)


def test_a_full_vocabulary_takes_the_most_frequent_new_tokens(tmp_path, days):
    known = frequent(raw_rows(DAY_ROWS, 0, **SHAPE), 0, 5)
    sizes = [2 + len(known) + 3, 50, 50]
    parent = first(tmp_path / "a", days, {"features.min_count": 5, "features.vocab_sizes": sizes})
    go_on(parent, days[1], tmp_path / "b", "features.min_count=1")

    counts = frequent(raw_rows(DAY_ROWS, 1, **SHAPE), 0, 1)
    new = sorted(counts.keys() - known.keys(), key=lambda token: (-counts[token], token))
    encoding = stored_encoding(tmp_path / "b")
    assert list(encoding.vocab_sizes) == sizes
    assert sorted(ids_of(encoding, 0, new[:3])) == list(range(sizes[0] - 3, sizes[0]))
    assert set(ids_of(encoding, 0, new[3:])) == {1}


def test_the_tokens_of_dense_values_are_admitted_too(tmp_path, days):
    settings = {"features.min_count": 9, "features.missing_as_unseen": True}
    parent = first(tmp_path / "a", days, settings | {"features.dense_as": "tokens"})
    rows = [[label, "99999999", *cells] for label, _, *cells in raw_rows(9, **SHAPE)]
    go_on(parent, write_tsv(days[1], rows), tmp_path / "b", "optimizer.embedding.learning_rate=0")
    before, after = (saved_tensors(tmp_path / run)["embeddings.3"] for run in "ab")
    assert len(after) == len(before) + 1
    np.testing.assert_array_equal(after[: len(before)], before)


def test_tables_of_ids_grow_to_the_largest(tmp_path):
    days = [
        write_tsv(tmp_path / f"day{n}", encoded_rows(DAY_ROWS, n, **SHAPE, table=table))
        for n, table in enumerate((20, 40, 40, 40))
    ]
    parent = first(tmp_path / "a", days, {"data.shuffle": False})
    metrics = go_on(parent, days[1], tmp_path / "b")
    assert metrics["eval"]["unknown_ids"] == 0
    whole = first(tmp_path / "whole", days, {"data.shuffle": False, "data.train": days[:2]})
    assert_same_weights(tmp_path / "b", whole)

    expanded = first(tmp_path / "c", days, {"features.multi_hot_sizes": 2})
    with pytest.raises(DataError, match="day1, line"):
        go_on(expanded, days[1], tmp_path / "d")


def test_columns_are_found_by_name_in_a_later_file(tmp_path, days):
    named = []
    for n in range(2):
        rows = [header(**SHAPE), *raw_rows(DAY_ROWS, n, **SHAPE)]
        named.append(write_tsv(tmp_path / f"named{n}", rows))
    moved = tmp_path / "moved"
    moved.write_text(as_text([*reversed(row), "note"] for row in rows))
    keys = {"data.label_column": 0, "data.dense_columns": [1, 2], "data.sparse_columns": "rest"}
    parent = first(tmp_path / "parent", [named[0], None, None, None], keys)

    go_on(parent, named[1], tmp_path / "a")
    metrics = go_on(parent, moved, tmp_path / "b")
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    run_command("evaluate", f"model_dir={tmp_path / 'b'}", f"output={tmp_path / 'scores.json'}")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["auc"] == pytest.approx(metrics["eval"]["auc"], abs=1e-9)


def test_a_decay_that_was_fitted_to_the_run_is_fitted_to_the_next(tmp_path, days):
    settings = {"optimizer.dense.schedule.shape": "cosine", "trainer.log_every": 1}
    parent = first(tmp_path / "run0", days, settings)
    expected = [line["dense_learning_rate"] for line in history(parent, "train")]
    assert expected[0] > 10 * expected[-1]
    for n in (1, 2):
        go_on(tmp_path / f"run{n - 1}", days[n], tmp_path / f"run{n}")
        lines = history(tmp_path / f"run{n}", "train")
        assert [line["dense_learning_rate"] for line in lines] == expected


def test_a_rate_that_has_decayed_to_nothing_is_refused(tmp_path, days):
    key = "optimizer.dense.schedule.decay_steps"
    parent = first(tmp_path / "parent", days, {key: STEPS})
    with pytest.raises(ConfigError, match=f"decayed to 0 by step 10.\n.*add {key}=auto$"):
        go_on(parent, days[1], tmp_path / "child")
    go_on(parent, days[1], tmp_path / "child", f"{key}=auto")
    assert history(tmp_path / "child", "train")[-1]["dense_learning_rate"] > 0


def test_a_rate_that_is_about_to_end_is_warned_of(tmp_path, days, capsys):
    parent = first(tmp_path / "parent", days, {"optimizer.dense.schedule.decay_steps": STEPS + 1})
    go_on(parent, days[1], tmp_path / "child")
    assert "the dense learning rate reaches 0" in "".join(capsys.readouterr())


def test_a_repeat_starts_where_the_run_did(tmp_path, days):
    settings, child = {"features.min_count": 2}, tmp_path / "child"
    parent = first(tmp_path / "parent", days, settings)
    go_on(parent, days[1], child, "features.min_count=null")
    first(parent, days, settings | {"resume": True, "trainer.epochs": 2})
    run_with_hydra("train", ["--from", str(child), f"run_dir={tmp_path / 'again'}"])
    assert_same_weights(child, tmp_path / "again")
    with pytest.raises(ConfigError, match=f"add continue_from={parent}"):
        go_on(tmp_path / "again", days[1], child, "resume=true")


def test_the_vocabulary_of_a_run_of_version_1_may_grow():
    given = {"continue_from": str(STORED / "v1" / "run"), "data": {"train": "new"}}
    assert with_parents_settings(given)["features"]["vocab_sizes"] == "auto"


def test_a_continued_run_resumes_without_its_parent(tmp_path, days):
    parent = first(tmp_path / "parent", days, {"features.min_count": 2})
    unbroken = go_on(parent, days[1], tmp_path / "unbroken")
    child = tmp_path / "child"
    go_on(parent, days[1], child, "trainer.max_steps=4")
    shutil.rmtree(parent)

    metrics = go_on(parent, days[1], child, "resume=true", "trainer.max_steps=null")
    assert_same_weights(child, tmp_path / "unbroken")
    assert metrics["parent"] == unbroken["parent"]
    with pytest.raises(ConfigError, match=f"add continue_from={parent}"):
        first(child, days, {"resume": True})


def test_evaluating_on_an_earlier_day_and_many_epochs_are_warned_of(tmp_path, days, capsys):
    other = write_tsv(tmp_path / "other", raw_rows(64, 9, **SHAPE))
    parent = first(tmp_path / "run0", days, {"data.train": [other, days[0]]})
    go_on(parent, days[1], tmp_path / "run1")
    assert "warning" not in "".join(capsys.readouterr())
    go_on(tmp_path / "run1", days[2], tmp_path / "run2", f"data.eval={days[0]}", "trainer.epochs=2")
    warnings = "".join(capsys.readouterr())
    assert "trained on by an earlier run" in warnings
    assert "2 epochs on the new rows alone" in warnings


def test_what_the_stored_state_cannot_follow_is_refused(tmp_path, days):
    parent, child = first(tmp_path / "parent", days), tmp_path / "child"
    for override, message in {
        "model=dlrm": "model is dlrm, but .* trained dcn_v2",
        "model.embedding_dim=16": "model.embedding_dim: was 4, is now 16",
        "optimizer.dense.name=adam": "optimizer.dense.name: was adagrad, is now adam",
        "trainer.ema_decay=0.9": "trainer.ema_decay: was None, is now 0.9",
        "features.dense_transform=none": "features.dense_transform: was log1p, is now none",
        "features.min_count=2": "features.min_count: was None, is now 2",
        "features.vocab_sizes=7": "features.vocab_sizes: was .*, is now 7",
        f"init_from={parent}": "Keep one",
        "data.train=null": "continue_from needs data.train",
        f"continue_from={tmp_path}": "holds no checkpoint",
    }.items():
        with pytest.raises(ConfigError, match=message):
            go_on(parent, days[1], child, override)
        assert not child.exists()
    with pytest.raises(ConfigError, match="Choose another run_dir"):
        go_on(parent, days[1], parent, "resume=true")
