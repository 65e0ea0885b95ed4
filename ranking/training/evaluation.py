"""Scores a worker's share of some labelled rows, and merges that with the other workers'."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ranking.core.batch import NO_ID, PADDING, Batch
from ranking.core.errors import DivergedError
from ranking.core.features import offsets_of
from ranking.core.metrics import Metrics
from ranking.core.system.threads import tasks_in_threads
from ranking.data.encoding.encoding import Encoding
from ranking.results.scores import Scores
from ranking.training.learner import Learner

_LEAST_SPREAD = 1e-6  # of logits that differ by more than rounding
_MOST_UNCOUNTED = 1024  # batches, whose few columns wait while the scores are being sorted


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]  # the `eval` object of metrics.json
    is_constant: bool
    kept: np.ndarray  # this worker's (row, label, weight, logit) of every `stride`-th row

    def scores(self, learner: Learner) -> Scores:
        """Of all workers, each of which must call this."""
        return Scores.of(learner.gather(self.kept))


@dataclass
class _Tally:
    stride: int | None
    metrics: Metrics = field(default_factory=Metrics)
    kept: list[np.ndarray] = field(default_factory=lambda: [np.empty((0, 4))])
    lowest: float = np.inf
    highest: float = -np.inf
    unknown_ids: int = 0

    def add(
        self,
        logits: np.ndarray,
        row: np.ndarray,
        label: np.ndarray,
        weight: np.ndarray,
        unknown: int,
    ) -> None:
        self.unknown_ids += unknown
        self.lowest = logits.min(initial=self.lowest)
        self.highest = logits.max(initial=self.highest)
        if not self.is_finite:
            return
        self.metrics.add(logits, label, weight)
        if self.stride:
            at = np.flatnonzero(row % self.stride == 0)
            self.kept.append(np.column_stack([row[at], label[at], weight[at], logits[at]]))

    @property
    def is_finite(self) -> bool:
        return bool(self.lowest > -np.inf and self.highest < np.inf)


def evaluate(
    learner: Learner,
    batches: Iterable[Batch],
    encoding: Encoding,
    stride: int | None = None,
    predict: Callable[[Batch], np.ndarray] | None = None,
) -> Evaluation:
    """Threads count beside the forward passes, in the batches' order.

    `predict` stands in for the learner's own, for a caller that wants to see the logits.
    """
    tally, predict = _Tally(stride), predict or learner.predict

    def sifted(batch: Batch) -> tuple[Batch, np.ndarray, list[Any]]:
        real = batch["row"] != PADDING
        columns = [batch[name][real] for name in ("row", "label", "weight")]
        return batch, real, [*columns, count_unknown_ids(batch, real, encoding)]

    predicted = (
        (predict(batch)[real], *known)
        for batch, real, known in tasks_in_threads(sifted, batches, threads=1)
    )
    for _ in tasks_in_threads(lambda each: tally.add(*each), predicted, 1, _MOST_UNCOUNTED):
        pass
    is_finite = tally.is_finite
    own = [is_finite, tally.unknown_ids, *((tally.lowest, tally.highest) if is_finite else (0, 0))]
    workers = learner.gather(np.array([own], np.float64))
    if not workers[:, 0].all():
        raise DivergedError("a prediction is not finite")
    result = tally.metrics.result(learner.gather)
    result["unknown_ids"] = int(workers[:, 1].sum())
    spread = workers[:, 3].max() - workers[:, 2].min()
    is_constant = bool(result["rows"] > 1 and spread < _LEAST_SPREAD)
    return Evaluation(result, is_constant, np.vstack(tally.kept))


def count_unknown_ids(batch: Batch, real: np.ndarray, encoding: Encoding) -> int:
    ids = batch["ids"]
    if ids.min(initial=0) > NO_ID:  # the usual case, and much the quickest
        return 0
    if encoding.expansion and encoding.bag_sizes:
        ids = ids[:, offsets_of(encoding.bag_sizes)[:-1]]  # the rest of a bag follows its first id
    return int(np.count_nonzero((ids if "lengths" in batch else ids[real]) == NO_ID))
