"""Scores a worker's share of some labelled rows, and merges that with the other workers'."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranking.core.batch import NO_ID, PADDING, Batch
from ranking.core.errors import DivergedError
from ranking.core.features import offsets_of
from ranking.core.metrics import Metrics
from ranking.data.encoding.encoding import Encoding
from ranking.results.scores import Scores
from ranking.training.learner import Learner

_LEAST_SPREAD = 1e-6  # of logits that differ by more than rounding
_MOST_KEPT_BYTES = 128 << 20


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]  # the `eval` object of metrics.json
    is_constant: bool
    kept: np.ndarray  # this worker's (row, label, weight, logit) of every `stride`-th row

    def scores(self, learner: Learner) -> Scores:
        """Of all workers, each of which must call this."""
        return Scores.of(learner.gather(self.kept))


class BatchCache:
    """Spares later evaluations the start of a reading job, if the rows are few."""

    def __init__(self) -> None:
        self._kept: list[Batch] | None = None

    def replay_or_read(self, reading: Iterable[Batch]) -> Iterator[Batch]:
        if self._kept is not None:
            yield from self._kept
            return
        kept, size = [], 0
        for batch in reading:
            size += sum(column.nbytes for column in batch.values())
            if size <= _MOST_KEPT_BYTES:  # as copies, which hold no block in Ray's store
                kept.append({name: column.copy() for name, column in batch.items()})
            yield batch
        self._kept = kept if size <= _MOST_KEPT_BYTES else None


def evaluate(
    learner: Learner, batches: Iterable[Batch], encoding: Encoding, stride: int | None = None
) -> Evaluation:
    metrics, unknown_ids, kept = Metrics(), 0, [np.empty((0, 4))]
    lowest, highest = np.inf, -np.inf
    for batch in batches:
        real = batch["row"] != PADDING
        logits = learner.predict(batch)[real]
        row, label, weight = (batch[name][real] for name in ("row", "label", "weight"))
        lowest, highest = logits.min(initial=lowest), logits.max(initial=highest)
        metrics.add(np.nan_to_num(logits), label, weight)
        unknown_ids += count_unknown_ids(batch, real, encoding)
        if stride:
            kept.append(np.column_stack([row, label, weight, logits])[row % stride == 0])
    is_finite = lowest > -np.inf and highest < np.inf
    own = [is_finite, unknown_ids, *((lowest, highest) if is_finite else (0, 0))]
    workers = learner.gather(np.array([own], np.float64))
    if not workers[:, 0].all():
        raise DivergedError("a prediction is not finite")
    result = metrics.merged(learner.gather).result() | {"unknown_ids": int(workers[:, 1].sum())}
    spread = workers[:, 3].max() - workers[:, 2].min()
    return Evaluation(result, bool(result["rows"] > 1 and spread < _LEAST_SPREAD), np.vstack(kept))


def count_unknown_ids(batch: Batch, real: np.ndarray, encoding: Encoding) -> int:
    ids = batch["ids"] if "lengths" in batch else batch["ids"][real]
    if encoding.expansion and encoding.bag_sizes:
        ids = ids[:, offsets_of(encoding.bag_sizes)[:-1]]  # the rest of a bag follows its first id
    return int(np.count_nonzero(ids == NO_ID))
