import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

import ranking
from ranking import cli
from ranking.core.features import MLPERF_BAG_SIZES, MLPERF_VOCAB_SIZES, Features
from ranking.training.mlperf import deviations
from tests.support.runs import history, train
from tests.support.tiny import TINY

LOGGED = TINY | {"trainer.mlperf_log": True, "trainer.eval_every": 4}


def entries(run):
    """Each key's lines."""
    found = {}
    for line in (run / "mlperf.log").read_text().splitlines():
        entry = json.loads(line.removeprefix(":::MLLOG "))
        found.setdefault(entry["key"], []).append(entry)
    return found


@pytest.mark.processes
def test_the_small_preset_fails_only_the_rules_on_data_size_and_quality(tmp_path, capsys):
    run = tmp_path / "run"
    words = "experiment=mlperf_dcn_v2_small cluster.num_workers=0 trainer.max_steps=12"
    assert cli.main(["train", *words.split(), f"run_dir={run}"]) == 0
    assert "does not conform to MLPerf: the data is not its published" in capsys.readouterr().out
    assert "does not conform to MLPerf" in (run / "report.html").read_text()
    assert json.loads((run / "metrics.json").read_text())["mlperf"]["conforming"] is False
    assert entries(run)["conforming"][0]["value"] is False

    checker = [sys.executable, "-m", "mlperf_logging.compliance_checker", "--werror"]
    done = subprocess.run(
        [*checker, "--ruleset", "6.0.0", run / "mlperf.log"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert "closed_dlrm_dcnv2.yaml" in done.stderr
    complaints = done.stderr.partition("WARNING - ")[2].split("-" * 30)
    rules = [re.search(r"for '?(\w+)|$", complaint)[1] for complaint in complaints]
    assert rules == ["eval_samples", "eval_accuracy"], done.stderr


@pytest.mark.parametrize(("target", "status", "steps"), [(0.01, "success", 4), (1, "aborted", 16)])
def test_the_values_are_those_of_the_run(tmp_path, target, status, steps):
    settings = LOGGED | {"trainer.target_auc": target, "optimizer.dense.name": "adam", "seed": 7}
    metrics = train(tmp_path, settings)
    log = entries(tmp_path)
    value = {key: lines[0]["value"] for key, lines in log.items()}
    assert (value["train_samples"], value["eval_samples"]) == (1024, metrics["eval"]["rows"])
    assert (value["global_batch_size"], value["seed"]) == (64, 7)
    assert value["opt_name"] == {"embedding": "adagrad", "dense": "adam"}
    assert [(e["value"], e["metadata"]["epoch_num"]) for e in log["eval_accuracy"]] == [
        (line["auc"], line["step"] / 16) for line in history(tmp_path, "eval")
    ]
    (stop,) = log["run_stop"]
    assert (stop["metadata"]["status"], stop["metadata"]["samples_count"]) == (status, steps * 64)

    train(tmp_path, settings | {"resume": True})
    assert entries(tmp_path) == log


def test_a_resumed_run_says_so(tmp_path):
    train(tmp_path, LOGGED | {"trainer.max_steps": 4})
    train(tmp_path, LOGGED | {"resume": True})
    (label,) = entries(tmp_path)["conforming"]
    assert "it was resumed from step 4" in label["metadata"]["deviations"]


@pytest.mark.parametrize(("format", "count"), [("npy", 0), ("tsv", 1)])
def test_the_full_preset_conforms_on_the_published_files_alone(monkeypatch, format, count):
    configs, of = [], SimpleNamespace
    monkeypatch.setitem(vars(ranking), "train", lambda c: configs.append(c) or {"eval": None})
    assert cli.main(["train", "experiment=mlperf_dcn_v2", "data=npy", "data.train=days"]) == 0
    job = of(  # of four billion rows
        config=configs[0],
        order=of(rows=4_195_197_692),
        eval=of(source=of(rows=89_137_319)),
        encoding=of(expansion=None),
        features=Features(13, MLPERF_VOCAB_SIZES, MLPERF_BAG_SIZES),
    )
    assert len(deviations(job, of(train_scan=of(detected=of(format=format))), 0)) == count


def test_the_missing_package_is_named_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlperf_logging", None)
    with pytest.raises(ranking.ConfigError, match="pip install mlperf-logging"):
        train(tmp_path, LOGGED)
    assert not list(tmp_path.iterdir())
