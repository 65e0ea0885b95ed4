"""Groups of seeds. Most runs here are copies of a stored one, with other settings and figures."""

import csv
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import yaml
from markdown_it import MarkdownIt
from scipy import stats

from ranking import cli
from tests.support import logs
from tests.support.paths import STORED
from tests.support.runs import SMALL_MODEL, train
from tests.support.tiny import TINY

NAME = '=a|b_c_ &amp; 50% $x$ #1 {y}~^\\ <i>*z*[l](u) `c` www.a.org\n--,"q"'


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored_run(name, seed, figure, settings=None, version="v3"):
    folder = shutil.copytree(
        STORED / version / "run", Path(name), ignore=shutil.ignore_patterns("checkpoints")
    )
    config = yaml.safe_load((folder / "config.yaml").read_text())
    for key, value in {"seed": seed, **(settings or {})}.items():
        section, _, leaf = key.rpartition(".")
        (config[section] if section else config)[leaf] = value
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    metrics = json.loads((folder / "metrics.json").read_text())
    metrics["eval"] |= {"auc": figure, "log_loss": figure}
    (folder / "metrics.json").write_text(json.dumps(metrics))


def compared(*paths):
    assert cli.main(["compare", *(paths or ["."]), "output=c.json"]) == 0
    return json.loads(Path("c.json").read_text())


def difference_of(facts, split="eval"):
    (found,) = (
        d for d in facts["group_differences"] if (d["split"], d["metric"]) == (split, "auc")
    )
    return found


def test_trained_seeds_give_numpys_moments_and_scipys_test():
    figures = {}
    for rate in (0.0, 0.1):
        for seed in (0, 1, 2):
            idle = {"trainer.log_every": 3 + seed, "trainer.keep_checkpoints": 1 + seed}
            own = {"seed": seed, "optimizer.dense.learning_rate": rate, "data.test_fraction": 0.2}
            figures.setdefault(rate, []).append(train(f"{rate}-{seed}", TINY | idle | own))
    facts = compared()
    for group, (rate, runs) in zip(facts["groups"], figures.items(), strict=True):
        assert group["runs"] == [f"{rate}-{seed}" for seed in (0, 1, 2)]
        assert group["settings"] == {"optimizer.dense.learning_rate": rate}
        assert group["parameters"] == runs[0]["parameters"]
        for split in ("eval", "test"):
            for metric in ("auc", "log_loss", "normalized_entropy", "calibration"):
                values = [run[split][metric] for run in runs]
                expected = {"mean": np.mean(values), "std": np.std(values, ddof=1)}
                assert group[split][metric] == pytest.approx(expected)
    assert len(facts["group_differences"]) == 4
    for found in facts["group_differences"]:
        first, second = ([r[found["split"]][found["metric"]] for r in f] for f in figures.values())
        expected = stats.ttest_ind(second, first, equal_var=False)
        assert (found["low"], found["high"]) == pytest.approx(expected.confidence_interval())
        assert found["exceeds_noise"] == (expected.pvalue < 0.05)


@pytest.mark.parametrize(
    ("gap", "of_auc", "of_log_loss"),
    [
        (0.1, "better, beyond", "worse, beyond"),
        (-0.1, "worse, beyond", "better, beyond"),
        (0.01, "within", "within"),
    ],
)
def test_the_terminal_says_which_way_a_difference_goes(capsys, gap, of_auc, of_log_loss):
    for seed, figure in enumerate([0.70, 0.71, 0.72]):
        stored_run(f"a{seed}", seed, figure)
        stored_run(f"b{seed}", seed, figure + gap, {"model.dropout": 0.5})
    compared()
    *_, title, auc, log_loss = capsys.readouterr().out.splitlines()
    assert title == "dcn_v2 model.dropout=0.5, less the first line"
    assert auc.endswith(f": {of_auc} the seeds' noise")
    assert log_loss.endswith(f": {of_log_loss} the seeds' noise")


def test_releases_group_together_whatever_does_not_apply():
    for seed, version in enumerate(("v2", "v3")):
        stored_run(version, seed, 0.6 + seed / 10, {"model.fusion_heads": 1 + seed}, version)
        scans = Path(version, "data.json")
        scans.write_text(scans.read_text().replace(f"/{version}/", "/"))
        config = Path(version, "config.yaml")
        config.write_text(config.read_text().replace(f"/{version}/", "/"))
    (group,) = compared()["groups"]
    assert group["eval"]["auc"] == pytest.approx({"mean": 0.65, "std": 0.1 / 2**0.5})
    assert (group["test"], group["parameters"], group["settings"]) == (None, None, {})


@pytest.mark.parametrize(
    "change", [{"framework": "keras"}, {"model.cross_rank": None}, {"of_a_later_release": 1}]
)
def test_any_other_setting_makes_another_group(change):
    stored_run("a", 0, 0.6)
    stored_run("b", 1, 0.7, change)
    facts = compared()
    assert [group["runs"] for group in facts["groups"]] == [["a"], ["b"]]
    assert change.items() <= facts["groups"][1]["settings"].items()
    assert facts["groups"][1]["eval"]["auc"] == {"mean": 0.7, "std": None}
    found = difference_of(facts)
    assert (found["difference"], found["exceeds_noise"]) == (pytest.approx(0.1), None)
    assert "two seeds or more" in found["reason"]


def test_a_repeated_seed_is_no_new_sample(capsys):
    for name, seed, auc in [("a", 0, 0.6), ("b", 0, 0.62), ("c", 1, 0.65)]:
        stored_run(name, seed, auc)
    stored_run("other", 0, 0.9, {"model.dropout": 0.5})
    facts = compared("a", "b", "c", "other", "other")
    first, second = (group["eval"]["auc"] for group in facts["groups"])
    assert first == pytest.approx({"mean": 0.63, "std": 0.04 / 2**0.5})
    assert (second["std"], difference_of(facts)["exceeds_noise"]) == (None, None)
    assert capsys.readouterr().out.count("2 runs have seed 0") == 2


def test_no_mean_is_taken_of_only_some_runs():
    stored_run("a", 0, 0.6)
    stored_run("b", 1, None)
    assert compared()["groups"][0]["eval"]["auc"] == {"mean": None, "std": None}


def test_rows_are_told_apart_by_content_and_not_by_name_or_columns():
    rows = logs.raw_rows(300)
    data = {"data.format": "tsv", "data.train": "rows.tsv", "data.test_fraction": 0.2}
    data["data.label_column"] = 0
    logs.write_tsv(Path("rows.tsv"), rows)
    train("first", SMALL_MODEL | data)
    train("fewer", SMALL_MODEL | data | {"data.dense_columns": [1], "data.sparse_columns": [14]})
    Path("rows.tsv").rename("moved.tsv")
    train("moved", SMALL_MODEL | data | {"data.train": "moved.tsv"})
    logs.write_tsv(Path("rows.tsv"), rows[::-1])
    train("reversed", SMALL_MODEL | data | {"seed": 1})
    for name, is_same in [("fewer", True), ("moved", True), ("reversed", False)]:
        facts = compared("first", name)
        assert len({group["name"] for group in facts["groups"]}) == 2
        for split in ("eval", "test"):
            found = difference_of(facts, split)
            assert (found["same_rows"], found["difference"] is not None) == (is_same, is_same)
    assert cli.main(["compare", "first", "reversed", "output=t.md"]) == 0
    assert "its test rows are not those of the first line" in Path("t.md").read_text()


@pytest.fixture
def table():
    for seed, auc in enumerate([0.70, 0.71, 0.72]):
        stored_run(f"base{seed}", seed, auc)
    for seed, auc in enumerate([0.60, 0.62]):
        stored_run(NAME + str(seed), seed, auc, {"data.collate_fn": "@f|g"})

    def written(name):
        words = ["base0", "base1", "base2", f"./{NAME}0", f"./{NAME}1", f"output={name}"]
        for _ in ("new", "replaced"):
            assert cli.main(["compare", *words]) == 0
        return Path(name).read_text()

    return written


def test_csv_has_numbers_and_no_formula(table):
    first, second = csv.DictReader(table("t.csv").splitlines())
    assert second["runs"] == f"'{NAME}0, {NAME}1".replace("\n", " ")
    assert (first["data.collate_fn"], second["data.collate_fn"]) == ("", "'@f|g")
    assert float(first["eval_auc_std"]) == pytest.approx(0.01)
    assert float(second["eval_auc_difference"]) == pytest.approx(-0.1)


class Cells(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts += [data] if data.strip() else []


def test_markdown_renders_as_the_names_were_written(table):
    page = Cells(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(table("t.md")))
    assert page.tags == {"table", "thead", "tbody", "tr", "th", "td", "p"}
    assert page.texts[:5] == ["Model", "Runs", "Seeds", "AUC", "Log loss"]
    names = f"{NAME}0, {NAME}1".replace("\n", " ")
    assert page.texts[10:14] == ["dcn_v2 data.collate_fn=@f|g", names, "2", "0.6100 ± 0.0141*"]
    assert not any("checksum" in text for text in page.texts)


def test_latex_has_every_special_escaped(table):
    (line,) = (line for line in table("t.tex").splitlines() if "@f" in line)
    model, runs, _, auc, _ = line.split(" & ")
    assert model == r"dcn\_v2 data.collate\_fn=@f\textbar{}g"
    assert runs.startswith(
        r"=a\textbar{}b\_c\_ \&amp; 50\% \$x\$ \#1 \{y\}\textasciitilde{}\textasciicircum{}"
        r"\textbackslash{} \textless{}i\textgreater{}{*}z{*}{[}l{]}(u) {`}c{`} www.a.org -{}-,"
    )
    assert auc == r"0.6100 $\pm$ 0.0141{*}"


@pytest.mark.parametrize("name", ["t.csv", "t.md", "t.tex"])
def test_a_table_that_has_become_the_users_is_not_replaced(table, capsys, name):
    text = f"Our results\n{table(name)}"
    Path(name).write_text(text)
    assert cli.main(["compare", "base0", "base1", f"output={name}"]) == 2
    assert "not an earlier output" in capsys.readouterr().err
    assert Path(name).read_text() == text


def test_trackers_make_no_other_group_but_a_parent_run_does():
    stored_run("a", 0, 0.7)
    stored_run("b", 1, 0.7, {"trackers": ["mlflow"]})
    stored_run("c", 2, 0.7, {"continue_from": "/runs/monday"})
    assert [group["runs"] for group in compared()["groups"]] == [["a", "b"], ["c"]]
