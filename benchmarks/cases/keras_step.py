"""A training step beside TF Recommenders', with per-element Adagrad on both sides."""

from functools import partial

from benchmarks.case import Case, Target
from benchmarks.steps.workload import config_of, contender, generated, model_of

_PEERS = {
    "TF Recommenders, Keras tables": "recommenders.WithKerasTables",
    "TF Recommenders, TPUEmbedding": "recommenders.WithTpuEmbedding",
}


def _case(width: int) -> Case:
    work = partial(generated, config_of(model_of("dlrm", width), "adagrad"))
    trainers = {"ours": "our_keras.Ours", **_PEERS}
    return Case(
        f"keras_step.width_{width}",
        f"dlrm, 214 ids, width {width}",
        tuple(contender(name, trainer, work) for name, trainer in trainers.items()),
        (Target(tuple(_PEERS), must=1.3, aim=2),),
        tolerance=2e-3,
    )


CASES = [_case(16), _case(64)]
