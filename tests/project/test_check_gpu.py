"""`scripts/check-gpu` at toy size, and the count of MLPerf's step."""

import json
import os
import subprocess
import sys
from importlib import metadata
from unittest import mock

import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.paths import ROOT

pytest.importorskip("triton")
from benchmarks.cases import counted_step
from ranking.torch_backend.cuda import kernels as triton_kernels
from scripts.gpu_checks import kernels


def with_their_needs(*names):
    found = set(map(canonicalize_name, names))
    for name in names:
        needs = map(Requirement, metadata.requires(name) or ())
        wanted = [need for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
        found |= with_their_needs(*(need.name for need in wanted))
    return found


@pytest.mark.processes
def test_it_passes_on_a_cpu_with_no_other_package_than_the_six(tmp_path):
    allowed = with_their_needs("torch", "triton", "numba", "numpy", "pyarrow", "safetensors")
    allowed.add("optree")  # Torch itself imports it, wherever its metadata is found
    absent = {
        module
        for module, packages in metadata.packages_distributions().items()
        if not allowed & set(map(canonicalize_name, packages))
    } - {"ranking", "benchmarks", "scripts", "__pycache__"}
    assert {"ray", "tensorflow", "hydra", "yaml", "rich", "psutil"} <= absent
    blocker = f"import sys\nsys.modules.update(dict.fromkeys({sorted(absent)}))\n"
    (tmp_path / "sitecustomize.py").write_text(blocker)
    variables = {"PYTHON": sys.executable, "PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    command = [ROOT / "scripts/check-gpu"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)
    report = json.loads((tmp_path / "check-gpu.json").read_text())
    assert (report["passed"], report["device"]) == (True, "cpu")
    assert len(report["kernels"]["relative_errors"]) == 4
    assert [report["training"][name]["resumed_at"] for name in ("fp32", "bf16")] == [30, 30]
    assert list(report["speed"]["rows_per_second"]) == ["ours", "stock Torch"]
    assert any("mm" in line["name"] for line in report["speed"]["profile"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="Triton's interpreter is off")
def test_a_kernel_that_does_nothing_fails_it(monkeypatch):
    monkeypatch.setattr(triton_kernels, "update", mock.MagicMock())
    kernels.check(torch.device("cpu"), found := {"failures": []})
    assert ["off the reference" in failure for failure in found["failures"]] == [True] * 4


@pytest.mark.processes
def test_the_counted_step_overlaps_every_collective_and_never_waits():
    counts = counted_step.count(ROOT, quick=True)
    assert counts["collectives: overlapped"] == counts["collectives: operations"] == 5
    assert counts["waits for the device"] == 0
    # The quick size: each matrix forward and twice backward, but no gradient of the dense input.
    weights = 3 * (2 * 3456 * 512 + 3456 * 8) + 2 * 13 * 128
    assert counts["products: FLOPs"] == pytest.approx(2 * 8192 * weights, rel=1e-5)
    assert counts["elementwise: bytes"] > 10 * 8192 * 3456 * 2  # a cross layer's passes over x
