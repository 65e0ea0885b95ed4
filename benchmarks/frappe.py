"""Trains the Frappe_x1 presets, and prints their test scores beside those that BARS publishes."""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean

from benchmarks.commands import TRAIN, frappe_overrides
from ranking.core.system.machine import usable_cores

# Test AUC and log loss, from github.com/reczoo/BARS: the means, where it has five seeds.
PUBLISHED = {
    "lr": (0.9356, 0.3076),
    "fm": (0.9671, 0.2065),
    "mlp": (0.9840, 0.1584),
    "wide_deep": (0.9831, 0.1540),
    "deepfm": (0.9839, 0.1495),
    "dcn_v2": (0.9838, 0.1520),
    "dcn_v2:keras": (0.9838, 0.1520),
    "xdeepfm": (0.9841, 0.1461),
    "autoint": (0.9848, 0.1490),
    "masknet": (0.9837, 0.1696),
    "finalmlp": (0.9861, 0.1484),
    "finalnet_1b": (0.9852, 0.1366),
    "finalnet": (0.9857, 0.1311),
}
_MARGINS = 0.001, 0.01
_MD5 = {
    "train.csv": "ba7306e6c4fc19dd2cd84f2f0596d158",
    "valid.csv": "88d51bf2173505436d3a8f78f2a59da8",
    "test.csv": "3470f6d32713dc5f7715f198ca7c612a",
}
# Rounding follows the number of threads, and over a thousand steps so does the fourth decimal.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), "1"
)


def main() -> int:
    parser = argparse.ArgumentParser("scripts/reproduce-frappe", description=__doc__)
    parser.add_argument("data", type=Path, help=f"the folder of {', '.join(_MD5)}")
    parser.add_argument("--models", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--seeds", nargs="+", type=int, default=[2021])
    parser.add_argument("--runs", type=Path, default=Path("runs/frappe"), help="resumed if there")
    parser.add_argument("--jobs", type=int, default=usable_cores(), help="runs at a time")
    asked = parser.parse_args()
    for name, digest in _MD5.items():
        file = asked.data / name
        if not file.is_file() or hashlib.md5(file.read_bytes()).hexdigest() != digest:
            parser.error(f"{file} is missing, or is not BARS's. Unpack Frappe_x1.zip there.")
    asked.runs.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(asked.jobs) as pool:
        train = partial(_test_scores, asked.data, asked.runs)
        results = {model: pool.map(partial(train, model), asked.seeds) for model in asked.models}
        print("| Preset | Seeds | AUC | BARS | Log loss | BARS | Within 0.001 and 0.01 |")
        print("|---" * 7 + "|")
        for model, scores in results.items():
            print(table_row(model, list(scores)), flush=True)
    return 0


def table_row(model: str, scores: list[tuple[float, float]]) -> str:
    pairs = list(zip(map(mean, zip(*scores, strict=True)), PUBLISHED[model], strict=True))
    is_met = all(abs(a - b) <= margin for (a, b), margin in zip(pairs, _MARGINS, strict=True))
    figures = " | ".join(f"{value:.4f}" for pair in pairs for value in pair)
    return f"| `{model}` | {len(scores)} | {figures} | {'yes' if is_met else 'no'} |"


def _test_scores(data: Path, runs: Path, model: str, seed: int) -> tuple[float, float]:
    preset, _, framework = model.partition(":")
    folder = runs / f"{model.replace(':', '-')}-{seed}"
    words = [f"experiment=frappe_x1/{preset}", f"framework={framework or 'torch'}", f"seed={seed}"]
    words += [*frappe_overrides(data), "cluster.num_workers=0", f"run_dir={folder}", "resume=true"]
    log = folder.with_suffix(".log")
    with log.open("a") as file:
        command, variables = [sys.executable, str(TRAIN), *words], os.environ | _ONE_THREAD
        if subprocess.run(command, env=variables, stdout=file, stderr=file).returncode:
            raise SystemExit(f"{model} failed. See {log}")
    test = json.loads((folder / "metrics.json").read_text())["test"]
    return test["auc"], test["log_loss"]


if __name__ == "__main__":
    sys.exit(main())
