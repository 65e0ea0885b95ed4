"""One worker's share of a run of steps."""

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
    def bytes_per_row(self) -> int:
        """Before expansion. Judged by the first rows, where bags vary; else nothing is read."""
        split = self.split.before_expansion()
        is_ragged = split.encoding.bag_sizes is None
        sample = split.take(np.arange(min(256, self.order.rows)) if is_ragged else np.r_[PADDING])
        return sum(column.nbytes for column in sample.values()) // len(sample["row"])

    def blocks(self, rows: int = _BLOCK_ROWS) -> Iterator[range]:
        """Runs of steps that end where the lanes change chunk, so that no row is decoded twice."""
        per_chunk = 1 if self.order.seed is None else self.order.steps_per_chunk
        per_epoch = self.order.steps_per_epoch
        per_block = per_chunk * max(1, rows // (per_chunk * self.batch_size))
        short_epochs = max(1, rows // (per_epoch * self.batch_size))
        start = self.steps.start
        while start < self.steps.stop:
            epoch, within = divmod(start, per_epoch)
            stop = start - within + (within // per_block + 1) * per_block
            if stop >= (epoch + 1) * per_epoch:
                stop = (epoch + short_epochs) * per_epoch
            yield range(start, min(stop, self.steps.stop))
            start = stop

    def places_of(self, block: range) -> range:
        """A place counts through this worker's slots of step 0, then those of step 1, and so on."""
        return range(block.start * self.batch_size, block.stop * self.batch_size)

    def row_numbers(self, places: range) -> np.ndarray:
        first, skipped = divmod(places.start, self.batch_size)
        steps = range(first, -(-places.stop // self.batch_size))
        return self.order.row_numbers(steps, self.lanes).ravel()[skipped : skipped + len(places)]

    def with_draws(self, batch: Batch, places: range) -> Batch:
        """Rows are numbered on through the epochs, so each has other random bags in each."""
        if not self.split.encoding.draws_each_epoch:
            return batch
        steps = np.arange(places.start, places.stop) // self.batch_size
        return batch | {
            DRAW: batch["row"]
            + self.order.earlier_rows
            + steps // self.order.steps_per_epoch * self.order.rows
        }
