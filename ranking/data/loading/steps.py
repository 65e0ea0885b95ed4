"""One worker's share of a run of steps, decoded in blocks."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ranking.core.batch import NO_ID, PADDING, Batch
from ranking.core.features import offsets_of
from ranking.data.encoding.encoding import Encoding
from ranking.data.loading.order import Order
from ranking.data.loading.read_plan import copy_rows, copy_runs, plan_reads
from ranking.data.rows import Source

_BLOCK_ROWS = 65_536


@dataclass(frozen=True)
class Split:
    """The training or the evaluation rows, ready to be encoded."""

    source: Source
    encoding: Encoding
    class_weights: tuple[float, ...] | None = None

    def take(self, numbers: np.ndarray) -> Batch:
        """The rows with these numbers, in this order; PADDING gives a row of no ids or weight."""
        return self.encoding.expand_late(self.before_expansion()._gather(numbers))

    def before_expansion(self) -> "Split":
        """Gives smaller batches, which this split's `encoding.expand_late` completes."""
        is_late = self.encoding.can_expand_late
        return replace(self, encoding=self.encoding.unexpanded()) if is_late else self

    def _gather(self, numbers: np.ndarray) -> Batch:
        count, encoding, features = len(numbers), self.encoding, self.encoding.features
        batch = {
            "label": np.zeros(count, np.float32),
            "weight": np.zeros(count, np.float32),
            "dense": np.zeros((count, features.num_dense), np.float32),
        }
        if features.bag_sizes is None:
            batch["lengths"] = np.zeros((count, features.num_sparse), np.int32)
        else:
            batch["ids"] = np.empty((count, sum(features.bag_sizes)), np.int32)
            batch["ids"][numbers == PADDING] = NO_ID
        ragged = []
        for read in plan_reads(numbers):
            rows = self.source.read(read.start, read.stop)
            part = encoding.encode(rows, np.arange(read.start, read.stop))
            for name, column in batch.items():
                copy_rows(part[name], read, column)
            if "lengths" in batch:
                ragged.append((part["ids"], offsets_of(part["lengths"].sum(1)), read))
        if "lengths" in batch:
            offsets = offsets_of(batch["lengths"].sum(axis=1))
            batch["ids"] = np.empty(offsets[-1], np.int32)
            for ids, part_offsets, read in ragged:
                copy_runs(ids, part_offsets, read.picks, batch["ids"], offsets, read.places)
        if self.class_weights:
            batch["weight"] *= np.array(self.class_weights, np.float32)[batch["label"].astype(int)]
        return {**batch, "row": numbers}


@dataclass(frozen=True)
class Steps:
    split: Split
    order: Order
    steps: range
    lanes: range

    @property
    def batch_size(self) -> int:
        return len(self.order.slots_of(self.lanes))

    @functools.cached_property
    def bytes_per_step(self) -> int:
        """Judged by the first rows, where bags vary. Else padding tells, and nothing is read."""
        if self.split.encoding.bag_sizes is None:
            sample = self.split.take(np.arange(min(256, self.order.rows)))
        else:
            sample = self.split.take(np.array([PADDING]))
        return sum(c.nbytes for c in sample.values()) * self.batch_size // len(sample["row"])

    def blocks(self) -> Iterator[range]:
        """Runs of steps that end where the lanes change chunk, so that no row is decoded twice."""
        per_chunk, per_epoch = self.order.steps_per_chunk, self.order.steps_per_epoch
        per_block = per_chunk * max(1, _BLOCK_ROWS // (per_chunk * self.batch_size))
        short_epochs = max(1, _BLOCK_ROWS // (per_epoch * self.batch_size))
        start = self.steps.start
        while start < self.steps.stop:
            epoch, within = divmod(start, per_epoch)
            stop = start - within + (within // per_block + 1) * per_block
            if stop >= (epoch + 1) * per_epoch:
                stop = (epoch + short_epochs) * per_epoch
            yield range(start, min(stop, self.steps.stop))
            start = stop

    def read(self, block: range) -> Batch:
        """The batches of these steps, one below the other."""
        return self.split.take(self.order.row_numbers(block, self.lanes).ravel())
