"""MLPerf's step on 8 GPUs, counted without any, beside that of an earlier commit."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.case import BenchmarkError, Case, Contender, Setting, Target, Timed, Work
from ranking.core.features import MLPERF_BAG_SIZES

_ROOT = Path(__file__).parents[2]
_BEFORE = "09a3a93"  # a step with no fusion, no overlap and fp32 collectives
_WORKERS = 8


def count(tree: Path, quick: bool) -> dict[str, int]:
    """With the `ranking` in this folder."""
    preset = yaml.safe_load((_ROOT / "configs/experiment/mlperf_dcn_v2.yaml").read_text())
    fewer_layers = {"cross_layers": 1, "bottom_mlp": [], "top_mlp": [8]} if quick else {}
    settings = {
        "model": preset["model"] | fewer_layers,
        "optimizer": preset["optimizer"],
        "trainer": {
            "global_batch_size": preset["trainer"]["global_batch_size"],
            "precision": "bf16",
        },
        "cluster": {"num_workers": _WORKERS},
    }
    features = 13, preset["features"]["vocab_sizes"], MLPERF_BAG_SIZES
    done = subprocess.run(
        [sys.executable, "-P", _ROOT / "benchmarks/steps/counted.py"],
        input=json.dumps({"settings": settings, "features": features}),
        env=os.environ | {"PYTHONPATH": str(tree), "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise BenchmarkError(f"counted_step: the count failed:\n{done.stderr[-4000:]}")
    counts: dict[str, int] = json.loads(done.stdout)
    return counts


def _count_both(setting: Setting) -> None:
    command = ["git", "-C", str(_ROOT), "archive", _BEFORE, "ranking", "configs"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        raise BenchmarkError(f"counted_step needs a clone of the project with commit {_BEFORE}.")
    with tempfile.TemporaryDirectory() as tree:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(tree, filter="data")
        counts = {"ours": count(_ROOT, setting.quick), _BEFORE: count(Path(tree), setting.quick)}
    _file(setting).write_text(json.dumps(counts))


def _file(setting: Setting) -> Path:
    return setting.folder / "counted_step.json"


def _contender(version: str, kind: str) -> Contender:
    def start(setting: Setting) -> Iterator[Work]:
        counts = json.loads(_file(setting).read_text())[version]
        is_of_collectives = kind == "collectives"
        shown = {
            k: n for k, n in counts.items() if k.startswith("collectives") == is_of_collectives
        }
        yield Work(
            lambda: Timed(1, counts[f"{kind}: bytes"] / 1e12),
            None,
            lambda: {k.removeprefix(f"{kind}: "): n for k, n in shown.items()},
        )

    return Contender(f"{version}, {kind}", start)


_KINDS = ("elementwise", "collectives")
CASES = [
    Case(
        "counted_step",
        "MLPerf's step on the busiest of 8 workers, in bf16",
        tuple(_contender(version, kind) for kind in _KINDS for version in ("ours", _BEFORE)),
        tuple(Target((f"{_BEFORE}, {kind}",), 2, 3, f"ours, {kind}") for kind in _KINDS),
        prepare=_count_both,
        unit="steps",
        per="TB that is moved",
        warm_ups=0,
        max_runs=1,
    )
]
