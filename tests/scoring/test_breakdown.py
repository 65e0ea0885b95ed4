"""`evaluate` by segment, within groups, with importance, and on a run's test rows."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from ranking.core.errors import ConfigError
from ranking.core.kernels.hashing import permuted
from ranking.scoring import importance
from tests.support.commands import run_command
from tests.support.scoring import NAMES, evaluated, predicted, raw, trained, write_csv

FEATURES = NAMES[1:]
SHOPS = ["007", "7", "", "NA", "<b>é&", "\x1b[2J"]
ALL = ("by=[shop,C2]", "group=user", "importance=true")


def log_of(rows, seed):
    """With columns that no model uses, and sorted by the label and the feature that matters."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(raw(rows, seed), columns=NAMES)
    frame["shop"] = random.choice(SHOPS, rows)
    frame.loc[frame.index[frame.label == "0"][:3], "shop"] = "no clicks"
    frame["user"] = [f"{n // 2:0{3 + n % 2}d}" for n in random.integers(0, rows // 10, rows)]
    frame["w"] = random.choice(["0", "0.5", "1", "3"], rows)
    return frame.sort_values(["C1", "label"], ignore_index=True)


def written(frame, path):
    frame.to_csv(path, index=False)
    return path


def auc_of(frame, scores=None):
    labels, weights = frame.label.astype(int), frame.w.astype(float)
    if labels[weights > 0].nunique() < 2:
        return None
    return roc_auc_score(labels, frame.p if scores is None else scores, sample_weight=weights)


def flat(metrics):
    return pd.json_normalize(metrics).iloc[0].to_dict()


@pytest.fixture(scope="module")
def weighted(home):
    data = written(log_of(1500, 0), home / "weighted.csv")
    settings = {"data.weight_column": "w", "trainer.max_steps": 50, "data.split": "random"}
    return trained(home / "weighted", data, settings)


@pytest.fixture(scope="module")
def log(weighted, home):
    frame = log_of(500, 1)
    return frame.assign(p=predicted(weighted, written(frame, home / "log.csv"), home).astype(float))


@pytest.fixture(scope="module")
def found(weighted, home, log):
    return evaluated(weighted, home, f"input={home / 'log.csv'}", *ALL)


def test_segments_and_groups_agree_with_pandas_and_scikit_learn(found, log):
    for column in ("shop", "C2"):
        assert set(found["segments"][column]) == set(log[column])
    for value, rows in log.groupby("shop"):
        labels, weights = rows.label.astype(int), rows.w.astype(float)
        loss, rate = (
            log_loss(labels, rows.p, sample_weight=weights, labels=[0, 1]),
            labels @ weights,
        )
        constant = np.full(len(rows), rate / weights.sum())
        entropy = log_loss(labels, constant, sample_weight=weights, labels=[0, 1])
        assert found["segments"]["shop"][value] == pytest.approx(
            {
                "rows": len(rows),
                "auc": auc_of(rows),
                "log_loss": loss,
                "normalized_entropy": loss / entropy if rate else None,
                "calibration": rows.p @ weights / rate if rate else None,
            },
            abs=1e-5,
        )
    assert found["segments"]["shop"]["no clicks"]["auc"] is None
    users = [(auc_of(rows), rows.w.astype(float).sum()) for _, rows in log.groupby("user")]
    aucs, weights = zip(*(user for user in users if user[0] is not None), strict=True)
    assert found["group_auc"] == pytest.approx(np.average(aucs, weights=weights), abs=1e-9)
    assert found["groups_with_both_labels"] == len(aucs) < found["groups"] == len(users)
    assert found["auc"] == pytest.approx(auc_of(log), abs=1e-9)


def lost_by_permuting_the_file(run, frame, folder, givers=None):
    """Of all the features in one file, after the rows as they are."""
    places = permuted(importance._KEY, len(frame), 0, len(frame))
    pool = np.flatnonzero(places < (givers or len(frame)))
    donors = pool[places % len(pool)]
    copies = [frame, *(frame.assign(**{name: frame[name].values[donors]}) for name in FEATURES)]
    scores = predicted(run, written(pd.concat(copies), folder / "permuted.csv"), folder)
    whole, *aucs = (auc_of(frame, own) for own in np.split(scores, len(copies)))
    return pytest.approx({n: whole - auc for n, auc in zip(FEATURES, aucs, strict=True)}, abs=1e-4)


def test_importance_finds_the_feature_that_the_rows_are_sorted_by(found, weighted, log, tmp_path):
    assert found["importance"] == lost_by_permuting_the_file(weighted, log, tmp_path)
    assert found["importance"]["C1"] == max(found["importance"].values()) > 0.05


@pytest.mark.parametrize(
    "settings",
    [
        {"features.dense_as": "both", "features.multi_hot_sizes": [2, 1, 3, 1]},
        {"features.dense_as": "tokens", "features.shared_table_rows": 99},
        {"features.dense_as": "both", "data.bag_separator": "|"},
        {"data.collate_fn": "tests.support.scoring.without_dense"},
    ],
)
def test_importance_from_a_sample_under_each_encoding(log, tmp_path, monkeypatch, settings):
    monkeypatch.setattr(importance, "_MOST_DONORS", 90)
    if "data.bag_separator" in settings:
        log = log.assign(C2=log.C2 + "|" + log.C3)
    data = written(log, tmp_path / "log.csv")
    run = trained(tmp_path / "run", data, settings | {"data.weight_column": "w"})
    lost = evaluated(run, tmp_path, f"input={data}", "importance=true", "batch_size=77")
    assert lost["importance"] == lost_by_permuting_the_file(run, log, tmp_path, givers=90)
    assert any(lost["importance"].values())


def test_neither_batches_nor_the_framework_change_anything(
    found, weighted, home, tmp_path, monkeypatch
):
    monkeypatch.setattr("ranking.commands.evaluate._ROWS_AT_ONCE", 50)
    monkeypatch.setattr("ranking.scoring.grouped_auc._HELD_ROWS", 100)
    keys = (f"input={home / 'log.csv'}", *ALL, "batch_size=33", "framework=keras")
    assert flat(evaluated(weighted, tmp_path, *keys)) == pytest.approx(flat(found), abs=1e-4)


def test_nor_do_workers(ray_cluster, found, weighted, home, tmp_path):
    keys = (f"input={home / 'log.csv'}", *ALL, "batch_size=99", "cluster.num_workers=2")
    assert flat(evaluated(weighted, tmp_path, *keys)) == pytest.approx(flat(found), abs=1e-4)


def test_the_page_and_the_terminal_show_them_safely(found, weighted, home, tmp_path, capsys):
    keys = (f"model_dir={weighted}", f"input={home / 'log.csv'}", f"output={tmp_path / 'a.html'}")
    run_command("evaluate", *keys)
    run_command("evaluate", *keys, *ALL)  # which replaces its own page
    page, shown = (tmp_path / "a.html").read_text(), capsys.readouterr().out
    figures = found["group_auc"], found["segments"]["shop"]["007"]["auc"], found["importance"]["C1"]
    for text in (page, shown):
        assert all(f"{figure:.4f}" in text for figure in figures)
        assert "(missing)" in text
        assert "\x1b" not in text
    assert "<td>&lt;b&gt;é&amp;</td>" in page
    assert not re.search(r"<script|src=|href=|url\(", page)
    with pytest.raises(ConfigError, match="not an earlier output"):
        (tmp_path / "a.html").write_bytes((weighted / "report.html").read_bytes())
        run_command("evaluate", *keys)


def test_mistakes_are_refused_before_a_model_is_loaded(weighted, log, home, tmp_path, monkeypatch):
    monkeypatch.setattr("ranking.scoring.breakdown.MAX_SEGMENTS", 20)
    monkeypatch.delattr("ranking.scoring.tasks.load_learner")
    given, output = f"input={home / 'log.csv'}", f"output={tmp_path / 'out.csv'}"
    for words, command, *keys in (
        ("column user has more values than the limit of 20", "evaluate", given, "by=[shop,user]"),
        (
            r"group: .*log.csv has no column 'who'.\nIt has: label, I1",
            "evaluate",
            given,
            "group=who",
        ),
        ("has no column 99", "evaluate", "by=[99]"),
        ("keep: .* has no column 'who'", "predict", given, output, "keep=[who]"),
        ("has no test rows", "evaluate", "split=test"),
        ("Remove one", "evaluate", given, "split=eval"),
        ("keep is a key of predict", "evaluate", "keep=[shop]"),
        ("group is a key of evaluate", "predict", given, output, "group=0"),
    ):
        with pytest.raises(ConfigError, match=words):
            run_command(command, f"model_dir={weighted}", *keys)


@pytest.mark.parametrize(
    "settings",
    [
        {"data.test_fraction": 0.2},
        {"data.test_fraction": 0.2, "data.split": "random", "data.eval": "other.csv"},
        {"data.split": "bars", "data.negative_sample_rate": 0.5},
        {"data.test": "other.csv", "data.split": "random", "data.max_eval_rows": 20},
        {"data.test_from_eval": 0.4, "data.split": "random", "data.eval_fraction": 0.3},
        {"data.test_from_eval": 0.4, "data.eval": "other.csv", "data.max_eval_rows": 200},
        {"data.train": "named", "data.max_eval_rows": 100},
    ],
)
def test_its_own_rows_have_their_own_columns(tmp_path, monkeypatch, settings):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ranking.data.scan.column_values._MARKS_AT_ONCE", 1)
    monkeypatch.setattr("ranking.data.scan.column_values._ROWS_AT_ONCE", 512)
    (tmp_path / "named").mkdir()
    for seed, name in enumerate(("log.csv", "other.csv", "named/train.csv", "named/test.csv")):
        rows = [[*row, f"{name[0]}{at}"] for at, row in enumerate(raw(1300, seed))]
        rows[3][1] = rows[1200][1] = "bad"
        write_csv(tmp_path / name, [[*NAMES, "line"], *rows])
    run = trained(tmp_path / "run", "log.csv", settings | {"data.on_bad_rows": "skip"})
    stored = json.loads((run / "metrics.json").read_text())
    monkeypatch.chdir("/")
    losses = {}
    for name in ("log.csv", "other.csv", "named/train.csv", "named/test.csv"):
        keys = (f"input={tmp_path / name}", f"output={tmp_path / 'p.csv'}", "keep=[line,label]")
        run_command("predict", f"model_dir={run}", *keys, "data.on_bad_rows=skip")
        rows = pd.read_csv(tmp_path / "p.csv")
        for line, loss in zip(
            rows.line, -np.log(abs(1 - rows.label - rows.probability)), strict=True
        ):
            losses.setdefault(line, []).append(loss)
    for split in ("eval", "test"):
        scores = evaluated(run, tmp_path, f"split={split}", "by=[line]")
        lines = scores.pop("segments")["line"]
        assert scores == pytest.approx(stored[split], abs=1e-6)
        assert len(lines) == scores["rows"]
        for line, own in lines.items():
            assert min(abs(own["log_loss"] - loss) for loss in losses[line]) < 1e-5


@pytest.mark.parametrize("averaging", [{}, {"trainer.ema_decay": 0.5}])
def test_the_test_rows_get_the_checkpoint_that_they_had(home, tmp_path, averaging):
    flipped = [[str(1 - int(row[0])), *row[1:]] for row in raw(300, seed=2)]
    settings = {
        "data.eval": write_csv(tmp_path / "flipped.csv", flipped),  # so that an early step is best
        "data.test_fraction": 0.2,
        "trainer.eval_every": 10,
        "trainer.max_steps": 40,
    }
    run = trained(tmp_path / "run", home / "train.tsv", settings | averaging)
    stored = json.loads((run / "metrics.json").read_text())
    assert stored["best_step"] < stored["checkpoint_step"]
    assert evaluated(run, tmp_path, "split=test") == pytest.approx(stored["test"], abs=1e-6)
    last = evaluated(run, tmp_path, "split=test", "checkpoint=last")
    assert last["log_loss"] != pytest.approx(stored["test"]["log_loss"], abs=1e-5)
    (run / "metrics.json").write_text(json.dumps(stored | {"ended": "target"}))
    assert evaluated(run, tmp_path, "split=test") == last
