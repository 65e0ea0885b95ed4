"""BARS's DCN-v2 beside FuxiCTR, which its leaderboards were made with."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import logs
from benchmarks.case import Case, Contender, Setting, Target, Work
from benchmarks.commands import config_from, frappe_overrides, train
from benchmarks.steps.workload import Workload, contender, generated

_CRITEO_SIZES = (50,) * 13 + (500,) * 10 + (6_000,) * 10 + (140_000,) * 6  # 905,650 rows
_EPOCHS = "trainer.epochs=3"  # too few for either to stop early


def _work(data_set: str, sizes: tuple[int, ...], timed_steps: int, setting: Setting) -> Workload:
    config = config_from(f"experiment={data_set}/dcn_v2", "features.dense_as=tokens")
    rows = int(config.trainer.global_batch_size)
    work = generated(config, setting, one_hot=True, sizes=sizes, rows=rows)
    return replace(work, timed_steps=timed_steps)


def _step(name: str, work: Callable[[Setting], Workload], must: float, aim: float) -> Case:
    return Case(
        f"bars.{name}_step",
        f"A step of DCN-v2 at {name.title()}'s shapes: batch norm, dropout, Adam, L2 and clipping",
        (
            contender("ours", "our_torch.Ours", work),
            contender("FuxiCTR", "fuxictr_dcn.FuxiCtr", work),
        ),
        (Target(("FuxiCTR",), must, aim),),
        tolerance=1e-2,
    )


def _our_auc(data: Path, folder: str) -> float:
    overrides = *frappe_overrides(data), f"data.cache_dir={folder}", "cluster.num_workers=0"
    return float(train("experiment=frappe_x1/dcn_v2", _EPOCHS, *overrides)[0]["test"]["auc"])


def _their_auc(data: Path, folder: str) -> float:
    output = Path(folder, "result.json")
    subprocess.run(
        [sys.executable, "-m", "benchmarks.fuxictr_run", data, output, _EPOCHS], check=True
    )
    return float(json.loads(output.read_text())["auc"])


def _whole(auc_of: Callable[[Path, str], float], setting: Setting) -> Iterator[Work]:
    def values() -> dict[str, np.ndarray]:
        with tempfile.TemporaryDirectory() as folder:
            return {"test AUC": np.array(auc_of(logs.frappe_shaped(setting), folder))}

    yield Work(lambda: bool(values()), values)


CASES = [
    _step("frappe", partial(_work, "frappe_x1", logs.FRAPPE_SIZES, 8), must=2, aim=3),
    _step("criteo", partial(_work, "criteo_x4", _CRITEO_SIZES, 1), must=1.5, aim=2),
    Case(
        "bars.whole_run",
        "From raw CSV files of Frappe's shape to the test AUC after 3 epochs, from start to exit",
        (
            Contender("ours", partial(_whole, _our_auc)),
            Contender("FuxiCTR", partial(_whole, _their_auc), uses_peers=True),
        ),
        (Target(("FuxiCTR",)),),
        prepare=logs.frappe_shaped,
        unit="runs",
        tolerance=1e-2,
        warm_ups=0,
        max_runs=2,
    ),
]
