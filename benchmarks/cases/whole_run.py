"""`python train.py` from raw logs on Ray, beside the same run on one cached batch."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import logs
from benchmarks.case import Case, Contender, Setting, Target, Timed, Work
from benchmarks.commands import train
from benchmarks.steps.workload import GARDEN_SIZES
from ranking.core.system.machine import usable_cores

_SETTINGS = (
    "data=tsv data.eval_fraction=0 features=multi_hot model=dlrm model.bottom_mlp=[512,256] "
    "model.top_mlp=[512,256] trainer.global_batch_size=2048"
)


def _file(setting: Setting) -> Path:
    """Several times what a run reads ahead."""
    return logs.raw_tsv(setting, 16_384 if setting.quick else 524_288 * usable_cores())


def _start(framework: str, is_cached: bool, setting: Setting) -> Iterator[Work]:
    sizes = ",".join(str(min(size, 500 if setting.quick else 10**6)) for size in GARDEN_SIZES)
    overrides = [*_SETTINGS.split(), f"features.vocab_sizes=[{sizes}]", f"framework={framework}"]
    overrides += [f"data.train={_file(setting)}", f"trainer.cached_batch={is_cached}"]
    waits = []

    def first_loss() -> dict[str, np.ndarray]:
        history = train(*overrides, "trainer.max_steps=1", "cluster.num_workers=0")[1]
        return {"the first loss": np.array(history[0]["loss"])}

    def run() -> Timed:
        result = train(*overrides)[0]["train"]
        waits.append(result["input_wait_share"])
        return Timed(result["examples_per_second"], 1)

    yield Work(
        run, first_loss, lambda: {"share of time waiting for input": float(np.median(waits))}
    )


CASES = [
    Case(
        f"whole_run.{framework}",
        f"Warm steps of dlrm in {framework}, 214 ids, width 16, from raw TSV on Ray",
        (
            Contender("ours", partial(_start, framework, False)),
            Contender("one cached batch", partial(_start, framework, True)),
        ),
        (Target(("one cached batch",), must=0.85, aim=0.95),),
        prepare=_file,
        warm_ups=0,
        max_runs=3,
    )
    for framework in ("torch", "keras")
]
