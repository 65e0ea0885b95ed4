"""A checkpoint as an export wants it: the network in a learner, and each table as an array."""

from dataclasses import replace
from typing import Any

import numpy as np

from ranking.core.checkpoint.state import StateTensor
from ranking.core.config.scoring import Framework
from ranking.export.precision import StoredTable, stored_as
from ranking.scoring.learners import empty_learner
from ranking.scoring.run import TrainedRun
from ranking.training.job import Worker

_TABLE = "embeddings."


def load_weights(
    run: TrainedRun, framework: Framework, precision: str
) -> tuple[Any, list[StoredTable]]:
    """The learner is on the CPU and in fp32. Its own tables are dummies, so none is held twice."""
    config, features = run.for_scoring(framework), run.encoding.features
    config = replace(
        config,
        trainer=replace(config.trainer, precision="fp32"),
        cluster=replace(config.cluster, use_gpu=False),
    )
    dummies = replace(features, vocab_sizes=(1,) * features.num_sparse)
    learner, shapes = empty_learner(config, dummies, Worker()), run.checkpoint.manifest["shapes"]
    names = [f"{_TABLE}{feature}" for feature in range(len(features.table_sizes))]
    tables = [np.empty(shapes[name], np.float32) for name in names]
    own = dict(zip(names, map(StateTensor.of_array, tables), strict=True))
    run.checkpoint.load_model(learner.state() | own)
    del own  # so that each table is freed as it is rounded
    return learner, [stored_as(tables.pop(0), precision) for _ in names]
