import json
import shutil

import pytest

from ranking import cli
from tests.support.runs import train
from tests.support.tiny import TINY

RUNS = {
    "base": {},
    "frozen": {"optimizer.embedding.learning_rate": 0, "optimizer.dense.learning_rate": 0},
    "other_rows": {"data.synthetic.seed": 1},
    "unscored": {"data.eval_fraction": 0, "data.max_eval_rows": None},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, settings in RUNS.items():
        train(folder / name, TINY | {"data.max_eval_rows": 3000} | settings)
    return folder


@pytest.fixture
def runs(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "runs"))
    return tmp_path / "runs"


def test_it_shows_what_differs_and_the_paired_difference(runs, capsys):
    assert cli.main(["compare", "base", "output=c.json", "frozen/"]) == 0
    facts, text = json.loads((runs / "c.json").read_text()), capsys.readouterr().out
    assert facts["settings"].keys() == RUNS["frozen"].keys()
    assert facts["settings"]["optimizer.dense.learning_rate"] == [0.01, 0]
    base, frozen = (run["metrics"]["eval"]["auc"] for run in facts["runs"])
    (pair,) = facts["auc_differences"]
    assert (pair["run"], pair["baseline"], pair["rows"]) == ("frozen", "base", 3000)
    assert pair["difference"] == pytest.approx(frozen - base, abs=1e-9)
    assert pair["low"] < pair["difference"] < pair["high"] < 0
    assert ["AUC", f"{base:.4f}", f"{frozen:.4f}"] in map(str.split, text.splitlines())
    assert f"{pair['low']:+.5f} to {pair['high']:+.5f}: worse" in text
    assert "not the luck of a seed" in text


def test_a_folder_of_runs_gives_no_interval_where_rows_differ_or_lack(runs, capsys):
    shutil.copytree(runs / "base", runs / "copy")
    assert cli.main(["compare", str(runs), "output=c.json"]) == 0
    lines = {line.partition(" ")[0]: line for line in capsys.readouterr().out.splitlines()}
    assert lines["copy"].endswith("+0.00000 to +0.00000: no clear difference")
    assert "evaluated on different rows" in lines["other_rows"]
    assert "unscored was not evaluated" in lines["unscored"]
    pairs = json.loads((runs / "c.json").read_text())["auc_differences"]
    assert [pair["same_rows"] for pair in pairs] == [True, True, False, None]
    assert [pair["low"] is None for pair in pairs] == [False, False, True, True]


def test_long_values_are_shown_where_they_differ(runs, capsys):
    for name in ("base", "frozen"):
        with open(runs / name / "config.yaml", "a") as config:
            config.write(f"note: {'x' * 99}/{name}/{'y' * 99}\n")
    assert cli.main(["compare", "base", "frozen"]) == 0
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("note"))
    assert ("/base/" in line, "/frozen/" in line, len(line) <= 120) == (True, True, True)


@pytest.mark.parametrize(
    ("words", "damaged", "message"),
    [
        ("base", None, "needs two runs or more"),
        ("base nowhere", None, "nowhere is not a folder"),
        ("base base/checkpoints", None, "holds no run"),
        ("base frozen outptu=x", None, "cannot read 'outptu=x'"),
        ("base frozen output=base", None, "is a folder"),
        ("base frozen", "metrics.json", "is damaged"),
        ("base frozen", "config.yaml", "is damaged"),
        ("base frozen", "scores.safetensors", "is damaged"),
    ],
)
def test_a_mistake_exits_2(runs, capsys, words, damaged, message):
    if damaged:
        (runs / "frozen" / damaged).write_text("[1]")
    assert cli.main(["compare", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_the_output_replaces_no_file_of_a_run(runs, capsys):
    assert cli.main(["compare", "base", "frozen", "output=frozen/metrics.json"]) == 2
    assert "is part of the run" in capsys.readouterr().err
    assert cli.main(["compare", "base", "frozen"]) == 0


def test_an_unfinished_run_is_refused(runs, capsys):
    (runs / "frozen" / "metrics.json").unlink()
    assert cli.main(["compare", "base", "frozen"]) == 2
    assert "frozen has not finished" in capsys.readouterr().err
