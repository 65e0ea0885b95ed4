"""A trained run in this process, for rows in memory."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ranking.cluster.resources import check_machine
from ranking.core.config import ClusterConfig, Column
from ranking.core.scoring_config import CheckpointChoice, Framework, InputConfig, ScoringConfig
from ranking.core.typed import build
from ranking.data.feeds import load_preprocess, preprocessed
from ranking.data.scan import cache_location
from ranking.data.splits import for_bags
from ranking.scoring.learners import load_learner, probabilities
from ranking.scoring.matching import check_stated
from ranking.scoring.run import TrainedRun
from ranking.scoring.tables import as_arrow, decode_table
from ranking.training.job import Worker
from ranking.training.memory import check_fit


class TrainedModel:
    """What `ranking.load` returns."""

    def __init__(self, run: TrainedRun, framework: Framework | None, use_gpu: bool) -> None:
        cluster = ClusterConfig(num_workers=0, use_gpu=use_gpu)
        config = replace(run.for_scoring(framework), cluster=cluster)
        check_machine(config)
        check_fit(config, run.encoding, 1)
        self._run, self._preprocess = run, load_preprocess(config.data.collate_fn)
        self._encoding = run.encoding.with_bag_tables(cache_location(None))
        self._learner = load_learner(config, run.encoding.features, run.checkpoint, Worker())

    @property
    def step(self) -> int:
        """Of the checkpoint."""
        return self._run.checkpoint.step

    def __repr__(self) -> str:
        return f"<TrainedModel: {self._run.describe()}>"

    def predict(
        self,
        table: Any,
        *,
        dense_columns: Sequence[Column] | None = None,
        sparse_columns: Sequence[Column] | None = None,
        encoded: bool | None = None,
    ) -> np.ndarray:
        """The click probability of each row of a pandas or Arrow table: float32 [rows].

        The rows are as the run's training files had them, and columns are found by name unless
        they are named here. `encoded=False` says that numbers in the sparse columns are the
        tokens' values. A bad row raises `DataError`.
        """
        keys = {"dense_columns": dense_columns, "sparse_columns": sparse_columns}
        asked = build(InputConfig, {k: v if v is None else list(v) for k, v in keys.items()})
        table, first = as_arrow(table), 0
        check_stated("encoded", encoded, self._run)
        result = np.empty(len(table), np.float32)
        if not len(table):
            return result
        asked = replace(asked, encoded=encoded)
        for rows in decode_table(self._run, table, asked, ScoringConfig.batch_size):
            is_fixed = (rows.lengths == rows.lengths[0]).all()
            bags = tuple(rows.lengths[0].tolist()) if is_fixed else None
            numbers = np.arange(first, first + len(rows))
            batch = for_bags(self._encoding, bags, "the table").encode(rows, numbers)
            batch = preprocessed(batch | {"row": numbers}, self._preprocess)
            result[numbers] = probabilities(self._learner.predict(batch), first)
            first += len(rows)
        return result


def load(
    run_dir: str | os.PathLike[str],
    *,
    checkpoint: CheckpointChoice = "auto",
    framework: Framework | None = None,
    use_gpu: bool = False,
) -> TrainedModel:
    """Loads a run's weights and encoding, by default in the framework that trained it."""
    keys = {"model_dir": run_dir, "checkpoint": checkpoint, "framework": framework}
    config = build(ScoringConfig, keys)
    return TrainedModel(TrainedRun.open(config.model_dir, config.checkpoint), framework, use_gpu)
