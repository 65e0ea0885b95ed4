"""MLPerf's model on one GPU. It needs only Torch, Triton, Numba, NumPy and Arrow."""

from dataclasses import replace

from benchmarks.case import Case, Setting, Target
from benchmarks.steps.workload import Workload, config_of, contender, generated
from ranking.core.config.declaration import Declaration
from ranking.core.config.settings import ClusterConfig, ModelConfig
from ranking.core.features import MLPERF_VOCAB_SIZES
from ranking.core.system.machine import gpu_count

TOLERANCE = 5e-2


class WithoutYaml(ModelConfig):
    """DCN-v2's step depends on nothing in its YAML file, so this case needs no reader of one."""

    declaration = Declaration()


_MODEL = WithoutYaml(
    embedding_dim=128,
    pooling="sum",
    bottom_mlp=(512, 256),
    top_mlp=(1024, 1024, 512, 256),
    cross_layers=3,
    cross_rank=512,
    structure="stacked",
    embedding_init_scale=0.002,
    cross_init="glorot_normal",
)


def mlperf_work(setting: Setting, use_gpu: bool) -> Workload:
    cluster = ClusterConfig(use_gpu=use_gpu)
    config = replace(config_of(_MODEL, "adagrad", "bf16", rate=0.001), cluster=cluster)
    work = generated(config, setting, cap=5_000_000, sizes=MLPERF_VOCAB_SIZES, rows=6912)
    # The graph is captured at the third step, so the check goes past that.
    return replace(work, checked_steps=4, timed_steps=1 if setting.quick else 100)


def _work(setting: Setting) -> Workload:
    """The quick size also runs on a CPU, to show that the case works."""
    return mlperf_work(setting, use_gpu=bool(gpu_count()) or not setting.quick)


CASES = [
    Case(
        "gpu_step",
        "MLPerf's DCN-v2, tables capped at 5 million rows, 6,912 rows a step, bf16",
        (
            contender("ours", "our_torch.Ours", _work),
            contender("stock Torch", "stock_torch.Stock", _work),
        ),
        (Target(("stock Torch",), must=3),),
        tolerance=TOLERANCE,
        by_default=bool(gpu_count()),
    )
]
