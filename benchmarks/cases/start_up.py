"""The default run from start to exit, beside the least that a Ray Train job costs."""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.case import Case, Contender, Setting, Target, Work
from benchmarks.commands import train

# Through the product's launcher, so that it contacts no one, but with Ray's own processes.
_EMPTY_FIT = """
import tempfile
from ranking.ray_runtime.private_ray import private_ray

with private_ray(is_lean=False), tempfile.TemporaryDirectory() as folder:
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    scaling, run = ScalingConfig(num_workers=1), RunConfig(storage_path=folder)
    TorchTrainer(lambda: None, scaling_config=scaling, run_config=run).fit()
"""


def _ours(setting: Setting) -> Iterator[Work]:
    overrides = ["experiment=smoke"] if setting.quick else []
    yield Work(lambda: bool(train(*overrides)), None)


def _empty(setting: Setting) -> Iterator[Work]:
    yield Work(lambda: bool(subprocess.run([sys.executable, "-c", _EMPTY_FIT], check=True)), None)


CASES = [
    Case(
        "start_up",
        "python train.py, with its kernels already compiled",
        (Contender("ours", _ours), Contender("an empty fit", _empty)),
        (Target(("an empty fit",), must=1 / 1.5, aim=1 / 1.2),),
        unit="runs",
        max_runs=3,
    )
]
