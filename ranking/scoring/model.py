"""A trained run in this process, for rows in memory."""

import os
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ranking.cluster.resources import check_machine
from ranking.core.batch import Batch
from ranking.core.config.scoring import CheckpointChoice, Framework, InputConfig, ScoringConfig
from ranking.core.config.settings import ClusterConfig, Column
from ranking.core.config.typed import build
from ranking.core.config.users_code import importing_for
from ranking.core.errors import ConfigError, DataError
from ranking.data.loading.preprocess import load_preprocess, preprocessed
from ranking.data.scan.scan import cache_location
from ranking.scoring.in_memory import encode_table
from ranking.scoring.learners import load_learner, probabilities
from ranking.scoring.requests import RequestReader, requests_in
from ranking.scoring.run import TrainedRun
from ranking.training.job import Worker
from ranking.training.table_fit import check_fit

_AS_TRAINED = InputConfig()
# One batch at a time in a process: a learner keeps buffers and a mode, a user's code may too, and
# without OpenMP or TBB, Numba aborts when two threads are in parallel kernels, of whichever model.
_ONE_BATCH = threading.RLock()


class TrainedModel:
    """What `ranking.load` returns. Any number of threads may use it."""

    def __init__(self, run: TrainedRun, framework: Framework | None, use_gpu: bool) -> None:
        cluster = ClusterConfig(num_workers=0, use_gpu=use_gpu)
        config = replace(run.for_scoring(framework), cluster=cluster)
        check_machine(config)
        check_fit(config, run.encoding, 1, is_trained=True)
        with importing_for(config.framework):
            self._run, self._preprocess = run, load_preprocess(config.data.collate_fn)
        self._encoding = run.encoding.with_bag_tables(cache_location(None))
        self._learner = load_learner(config, run.encoding.features, run.checkpoint, Worker())
        self._readers: dict[InputConfig, RequestReader] = {}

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
        """The click probability of each row of a table, or of each request: float32 [rows].

        A request is a dict of one row's values, in which an absent key is a missing value.
        The rows are as the run's training files had them, and columns are found by name unless
        they are named here. For a run on hex tokens, `encoded=False` says that numbers in the
        sparse columns are the tokens' values. A bad row raises `DataError`.
        """
        asked = _AS_TRAINED
        if dense_columns is not None or sparse_columns is not None or encoded is not None:
            keys = {"dense_columns": dense_columns, "sparse_columns": sparse_columns}
            asked = build(InputConfig, {k: v if v is None else list(v) for k, v in keys.items()})
            asked = replace(asked, encoded=encoded)
        results = [np.empty(0, np.float32)]
        with _keys_as_arguments():
            for batch in self._batches(table, asked):
                with _ONE_BATCH:
                    logits = self._learner.predict(preprocessed(batch, self._preprocess))
                results.append(probabilities(logits, batch["row"][0]))
        return np.concatenate(results)

    def _batches(self, given: Any, asked: InputConfig) -> Iterator[Batch]:
        run, encoding, size = self._run, self._encoding, ScoringConfig.batch_size
        if (requests := requests_in(given)) is None:
            return encode_table(run, encoding, given, asked, size)
        if (reader := self._readers.get(asked)) is None:
            reader = self._readers[asked] = RequestReader(run, encoding, size, asked)
        return reader.batches(requests)


@contextmanager
def _keys_as_arguments() -> Iterator[None]:
    try:
        yield
    except (ConfigError, DataError) as error:
        text = str(error).replace("add data.encoded=false", "add encoded=False")
        raise type(error)(re.sub(r"data\.((dense|sparse)_columns)", r"\1=", text)) from None


def load(
    run_dir: str | os.PathLike[str],
    *,
    checkpoint: CheckpointChoice = "auto",
    framework: Framework | None = None,
    use_gpu: bool = False,
    trust_code: bool = True,
) -> TrainedModel:
    """Loads a run's weights and encoding, by default in the framework that trained it.

    A run may name code, which is then imported, with a warning. `trust_code=False` refuses it.
    """
    keys = {"model_dir": run_dir, "checkpoint": checkpoint, "framework": framework}
    config = build(ScoringConfig, keys | {"trust_code": trust_code})
    run = TrainedRun.open(config.model_dir, config.checkpoint, config.trust_code)
    for notice in run.notices:
        warnings.warn(notice, stacklevel=2)
    return TrainedModel(run, framework, use_gpu)
