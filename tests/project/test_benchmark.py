"""The benchmark's harness, at tiny sizes and without the peers that need installing."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import logs
from benchmarks.__main__ import main
from benchmarks.case import Setting, Target, case_files, find_cases
from benchmarks.compare import Rates, difference, ratio_of
from benchmarks.report import verdict
from tests.support.paths import ROOT


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHMARK_CACHE", str(tmp_path / "cache"))


def replace_gzip(script, folder, monkeypatch):
    (folder / "gzip").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "gzip").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.processes
def test_a_case_runs_from_start_to_report(tmp_path, capsys):
    assert main(["gzip_tsv", "--quick", "--runs", "2", "--json", str(tmp_path / "out.json")]) == 0
    report = json.loads((tmp_path / "out.json").read_text())
    (case,) = report["cases"]
    assert case["agreeing"] == ["ours", "zcat"]
    assert [len(rates["runs"]) for rates in case["rates"].values()] == [2, 2]
    assert report["machine"]["versions"]["numpy"] == np.__version__
    assert "gzip_tsv: ours / zcat" in capsys.readouterr().out
    assert not list((tmp_path / "cache").glob("*peers*"))


@pytest.mark.processes
def test_a_peer_with_one_other_label_fails_its_case(tmp_path, monkeypatch, capsys):
    replace_gzip(f"{shutil.which('gzip')} \"$@\" | sed '7s/^./2/'", tmp_path, monkeypatch)
    assert main(["gzip_tsv", "--quick"]) == 1
    output = capsys.readouterr()
    assert "zcat disagrees with ours: 'label' is 2.0 at [6]" in output.err
    assert "ratio" not in output.out


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"ids": [1, 2], "dense": [0.5000001]}, None),
        ({"ids": [1, 3], "dense": [0.5]}, "'ids' is 3 at [1]; expected 2"),
        ({"ids": [1, 2], "dense": [0.501]}, "'dense' is 0.501"),
        ({"ids": [1, 2], "dense": [np.nan]}, "'dense' is nan"),
        ({"ids": [1], "dense": [0.5]}, "'ids' has the shape (1,)"),
        ({"ids": [1, 2]}, "it gives ['ids']"),
    ],
)
def test_values_are_compared(values, cause):
    found = difference({"ids": np.array([1, 2]), "dense": np.array([0.5])}, values, 1e-6)
    assert cause in found if cause else found is None


def test_the_ratio_is_to_the_fastest_peer():
    runs = {"ours": [8, 12, 10], "slow": [1, 1, 1], "fast": [4, 4, 5]}
    rates = {name: Rates.of(each, {}) for name, each in runs.items()}
    ratio = ratio_of(Target(("slow", "fast"), must=2, aim=3), rates)
    assert (ratio.peer, ratio.ratio, ratio.lowest, ratio.highest) == ("fast", 2.5, 2, 3)
    assert rates["ours"].spread == 0.4
    assert verdict(ratio) == "must met"
    assert verdict(ratio_of(Target(("fast",), must=3), rates)) == "SHORT"


def test_every_case_names_its_own_contenders():
    for file in case_files():
        for case in find_cases(file):
            assert find_cases(case.name) == [case]
            names = [contender.name for contender in case.contenders]
            assert len(set(names)) == len(names)
            assert all({target.ours, *target.peers} <= set(names) for target in case.targets)


def test_an_unknown_case_lists_the_known_ones(capsys):
    assert main(["raw"]) == 2
    assert "raw_tsv" in capsys.readouterr().err


def test_generated_logs_are_shaped_like_criteo(tmp_path):
    lines = logs.raw_tsv(Setting(True, tmp_path), 2000).read_text().splitlines()
    cells = np.array([line.split("\t") for line in lines])
    assert cells.shape == (2000, 40)
    assert 235 < np.mean([len(line) + 1 for line in lines]) < 250
    assert 0.1 < (cells == "").mean() < 0.2
    assert {len(token) for token in cells[:, 14:].ravel()} == {0, 8}
    assert np.unique(cells[:, 14], return_counts=True)[1].max() > 50


@pytest.mark.processes
def test_the_harness_needs_only_numpy():
    code = (
        "import sys, numpy; before = set(sys.modules); import benchmarks.__main__;"
        "added = {name.partition('.')[0] for name in set(sys.modules) - before};"
        "print(sorted(added - sys.stdlib_module_names - {'numpy', '__mp_main__'}))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert output.strip() == "['benchmarks']"


@pytest.mark.processes
def test_the_gpu_case_agrees_with_stock_torch_and_needs_few_libraries(tmp_path, monkeypatch):
    absent = "ray tensorflow tf_keras hydra omegaconf yaml safetensors rich psutil isal pandas"
    blocker = f"import sys\nsys.modules.update(dict.fromkeys({absent.split()}))\n"
    (tmp_path / "sitecustomize.py").write_text(blocker)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [sys.executable, "-m", "benchmarks", "gpu_step", "--quick", "--runs", "1"]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    assert ": ours, stock Torch" in output
