"""One worker's share of a run of steps, decoded in blocks."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ranking.core.batch import NO_ID, PADDING, Batch
from ranking.core.features import offsets_of
from ranking.core.jit import kernel
from ranking.data.encoding import Encoding
from ranking.data.order import Order
from ranking.data.rows import Source

_READ_ROWS = 16_384
_BRIDGED_GAP = 256  # decoding so few unwanted rows costs less than another read
_BLOCK_ROWS = 65_536


@dataclass(frozen=True)
class Split:
    """The training or the evaluation rows, ready to be encoded."""

    source: Source
    encoding: Encoding
    class_weights: tuple[float, ...] | None = None

    def take(self, numbers: np.ndarray) -> Batch:
        """The rows with these numbers, in this order; PADDING gives a row of no ids or weight."""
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
        for places in _nearby(numbers):
            start, stop = int(numbers[places[0]]), int(numbers[places[-1]]) + 1
            part = encoding.encode(self.source.read(start, stop), np.arange(start, stop))
            picks = numbers[places] - start
            for name, column in batch.items():
                column[places] = part[name] if _is_all(picks, stop - start) else part[name][picks]
            if "lengths" in batch:
                ragged.append((part["ids"], offsets_of(part["lengths"].sum(1)), picks, places))
        if "lengths" in batch:
            offsets = offsets_of(batch["lengths"].sum(axis=1))
            batch["ids"] = np.empty(offsets[-1], np.int32)
            for ids, part_offsets, picks, places in ragged:
                _copy_runs(ids, part_offsets, picks, batch["ids"], offsets, places)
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
        """Judged by the first rows."""
        sample = self.split.take(np.arange(min(256, self.order.rows)))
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


def _nearby(numbers: np.ndarray) -> Iterator[np.ndarray]:
    """Positions in `numbers`, by rising number, in groups that one read can cover."""
    places = np.argsort(numbers)[np.count_nonzero(numbers == PADDING) :]
    if not len(places):
        return
    rising = numbers[places]
    for run in np.split(places, np.flatnonzero(np.diff(rising) > _BRIDGED_GAP) + 1):
        reads = (numbers[run] - numbers[run[0]]) // _READ_ROWS
        yield from np.split(run, np.flatnonzero(np.diff(reads)) + 1)


def _is_all(picks: np.ndarray, count: int) -> bool:
    return len(picks) == count and bool((np.diff(picks) == 1).all())


@kernel()
def _copy_runs(
    source: np.ndarray,
    source_offsets: np.ndarray,
    picks: np.ndarray,
    target: np.ndarray,
    target_offsets: np.ndarray,
    places: np.ndarray,
) -> None:
    for index in range(len(picks)):
        first, start = source_offsets[picks[index]], target_offsets[places[index]]
        for step in range(source_offsets[picks[index] + 1] - first):
            target[start + step] = source[first + step]
