"""A worker's evaluation rows, which are decoded once where memory allows."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from ranking.core.batch import PADDING, Batch
from ranking.core.system.threads import read_ahead
from ranking.data.loading.feeds import Feed
from ranking.data.loading.split import Split
from ranking.training.job import Job, Worker
from ranking.training.learner import Learner
from ranking.training.spare_memory import times_that_fit


class EvalRows:
    """Keeps whole batches, or else batches without their bags, or else none.

    All workers must make the same calls, but for `close`.
    """

    def __init__(self, job: Job, split: Split, worker: Worker, learner: Learner) -> None:
        self._job, self._split, self._worker, self._learner = job, split, worker, learner
        interval = job.curve_every or int(job.config.trainer.eval_every)
        self._may_keep = 0 < interval < job.own_steps
        self._kept: list[Batch] | None = None
        self._is_compact = self._is_closed = False
        self._thread = ThreadPoolExecutor(1, "eval-rows")
        self._reading_ahead: Future[None] | None = None

    def read_ahead(self) -> None:
        """Beside a GPU's steps, which leave cores free. A user's function is spared the threads."""
        if self._may_keep and self._job.config.cluster.use_gpu and not self._job.preprocess:
            self._reading_ahead = self._thread.submit(self._fill, self._first_reading())

    def batches(self) -> Iterator[Batch]:
        if self._reading_ahead:
            self._reading_ahead.result()
        if self._kept is None and not self._may_keep:
            return self._job.eval_feed(self._worker, self._split).batches()
        batches = self._first_reading() if self._kept is None else iter(self._kept)
        expand = self._split.encoding.expand_late
        return read_ahead(map(expand, batches)) if self._is_compact else batches

    def close(self) -> None:
        self._is_closed = True
        self._thread.shutdown()

    def _first_reading(self) -> Iterator[Batch]:
        job, split = self._job, self._split
        room = times_that_fit(1, job.config, self._learner)
        # A user's function is promised the bags.
        if self._least_bytes(split) > room and not job.preprocess:
            split = split.before_expansion()
        self._is_compact = split is not self._split
        self._may_keep = self._least_bytes(split) <= room
        return self._keeping(job.eval_feed(self._worker, split), room)

    def _least_bytes(self, split: Split) -> int:
        """Bags that vary in length come on top."""
        row = split.take(np.array([PADDING]))
        return _size(row) * split.source.rows // self._worker.count

    def _keeping(self, feed: Feed, room: float) -> Iterator[Batch]:
        kept = []
        for batch in feed.batches():
            room -= _size(batch)
            self._may_keep &= room >= 0
            if self._may_keep:  # as copies, which hold no block in Ray's store
                kept.append({name: column.copy() for name, column in batch.items()})
            else:
                kept.clear()
            yield batch
        self._kept, self._may_keep = kept if self._may_keep else None, False

    def _fill(self, reading: Iterator[Batch]) -> None:
        while self._may_keep and not self._is_closed:
            next(reading, None)


def _size(batch: Batch) -> int:
    return sum(column.nbytes for column in batch.values())
