"""A training step beside TF Recommenders', with per-element Adagrad on both sides.

The reference path is in TensorFlow's own operations, and is the one that a GPU takes.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.case import Case, Target
from benchmarks.steps.workload import config_of, contender, generated, model_of
from ranking.core.config.settings import Config

_OURS = "our_keras.Ours"
_PEERS = {
    "TF Recommenders, Keras tables": "recommenders.WithKerasTables",
    "TF Recommenders, TPUEmbedding": "recommenders.WithTpuEmbedding",
}


def _config(width: int, kernels: Any) -> Config:
    config = config_of(model_of("dlrm", width), "adagrad")
    return replace(config, trainer=replace(config.trainer, embedding_kernels=kernels))


def _beside_the_peers(prefix: str, width: int, kernels: str, must: float, aim: float) -> Case:
    work = partial(generated, _config(width, kernels))
    trainers = {"ours": _OURS, **_PEERS}
    return Case(
        f"keras_step.{prefix}_{width}",
        f"dlrm, 214 ids, width {width}, the {kernels} path",
        tuple(contender(name, trainer, work) for name, trainer in trainers.items()),
        (Target(tuple(_PEERS), must, aim),),
        tolerance=2e-3,
    )


def _on_larger_tables() -> Case:
    """The larger ones take 6.5 GiB with Adagrad's state."""
    work = partial(generated, _config(16, "reference"))
    small, large = "a million rows", "ten million rows"
    return Case(
        "keras_step.table_size",
        "dlrm, 214 ids, width 16, the reference path, by the cap on a table",
        (
            contender(small, _OURS, work, is_checked=False),
            contender(large, _OURS, partial(work, cap=10_000_000), is_checked=False),
        ),
        (Target((small,), must=0.8, ours=large),),
    )


CASES = [
    *(_beside_the_peers("width", width, "fused", must=1.3, aim=2) for width in (16, 64)),
    *(_beside_the_peers("reference", width, "reference", must=1, aim=1.3) for width in (16, 64)),
    _on_larger_tables(),
]
