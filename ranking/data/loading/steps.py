"""One worker's share of a run of steps, decoded in blocks."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ranking.core.batch import PADDING, Batch
from ranking.data.encoding.encoding import DRAW
from ranking.data.loading.order import Order
from ranking.data.loading.split import Split

_BLOCK_ROWS = 65_536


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
        return self.split.encoding.expand_late(self.read_before_expansion(block))

    def read_before_expansion(self, block: range) -> Batch:
        """Smaller batches, which the split's `encoding.expand_late` completes."""
        numbers = self.order.row_numbers(block, self.lanes)
        batch = self.split.before_expansion().take(numbers.ravel())
        if self.split.encoding.draws_each_epoch:
            # Rows are numbered on through the epochs, so each has other bags in each.
            epochs = np.array(block)[:, None] // self.order.steps_per_epoch
            batch[DRAW] = (numbers + epochs * self.order.rows).ravel()
        return batch
