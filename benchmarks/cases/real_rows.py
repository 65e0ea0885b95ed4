"""Whether our DLRM follows the peers' on Criteo's rows, from the same weights, with SGD."""

import os
from dataclasses import replace

from benchmarks.case import BenchmarkError, Case, Setting
from benchmarks.steps.workload import Workload, config_of, contender
from ranking.core.config.settings import DataConfig, ModelConfig

_VARIABLE = "CRITEO_ROWS"
_BATCH_SIZE, _STEPS = 128, 150


def _check(setting: Setting) -> None:
    if not os.path.isfile(os.environ.get(_VARIABLE, "")):
        raise BenchmarkError(f"real_rows: name a file of Criteo's logs in {_VARIABLE}.")


def _work(setting: Setting) -> Workload:
    import numpy as np

    from ranking.data.splits.splits import open_splits

    data = DataConfig(format="auto", train=os.environ[_VARIABLE], eval_fraction=0, max_rows=25_000)
    model = ModelConfig(name="dlrm", pooling="sum", embedding_init_scale=0.2)
    config = replace(config_of(model, "sgd"), data=data)
    split = open_splits(config).train
    steps = min(_STEPS, split.source.rows // _BATCH_SIZE - 1)
    numbers = np.arange((steps + 1) * _BATCH_SIZE).reshape(-1, _BATCH_SIZE)
    return Workload(config, split.encoding.features, list(map(split.take, numbers)), steps)


_TRAINERS = {
    "ours in Torch": "our_torch.Ours",
    "ours in Keras": "our_keras.Ours",
    "TorchRec": "torchrec_dlrm.TorchRec",
    "TF Recommenders": "recommenders.WithKerasTables",
}
CASES = [
    Case(
        "real_rows",
        f"{_STEPS} losses, and then the logits of rows that were not trained on",
        tuple(contender(name, trainer, _work) for name, trainer in _TRAINERS.items()),
        (),
        prepare=_check,
        tolerance=1e-4,
        max_runs=1,
        by_default=_VARIABLE in os.environ,
    )
]
