"""Which rows make each step: a pure function of the row count, seed and batch size."""

from dataclasses import dataclass

import numpy as np

from ranking.core.batch import PADDING
from ranking.core.features import offsets_of
from ranking.core.kernels.hashing import key_of, permutation

# Changing this changes every stored run's order.
_CHUNK_ROWS = 2048


@dataclass(frozen=True)
class Order:
    """A batch has `batch_size` slots, shared out among `lanes`; a worker owns whole lanes.

    Unshuffled, step k is the next `batch_size` rows. Shuffled, each epoch cuts the data into one
    stretch for each lane, from a random start. A lane visits the chunks of its stretch in random
    order, and each chunk's rows in random order. So every batch draws evenly on the whole data,
    however it is sorted, while reads stay contiguous.
    """

    rows: int
    batch_size: int
    lanes: int
    seed: int | None  # None: not shuffled

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.rows // self.batch_size)

    def rows_before(self, step: int) -> int:
        """The real rows of all earlier steps, over all epochs."""
        epochs, steps = divmod(step, self.steps_per_epoch)
        return epochs * self.rows + steps * self.batch_size

    def rows_in(self, step: int) -> int:
        """The real rows of a step. They fill its first slots."""
        return self.rows_before(step + 1) - self.rows_before(step)

    @property
    def steps_per_chunk(self) -> int:
        """Lanes change chunk together, at multiples of this within an epoch."""
        return max(1, _CHUNK_ROWS * self.lanes // self.batch_size)

    def lanes_of(self, rank: int, workers: int) -> range:
        return range(self.lanes * rank // workers, self.lanes * (rank + 1) // workers)

    def slots_of(self, lanes: range) -> range:
        return range(*(self.batch_size * lane // self.lanes for lane in (lanes.start, lanes.stop)))

    def row_numbers(self, steps: range, lanes: range) -> np.ndarray:
        """int64 [steps, slots of the lanes], PADDING where the data has run out."""
        parts = []
        while steps:
            epoch, first = divmod(steps.start, self.steps_per_epoch)
            stop = min(first + len(steps), self.steps_per_epoch)
            parts.append(self._within_epoch(epoch, first, stop, lanes))
            steps = steps[stop - first :]
        return np.vstack(parts)

    def _within_epoch(self, epoch: int, first: int, stop: int, lanes: range) -> np.ndarray:
        if self.seed is None:
            slots = self.slots_of(lanes)
            starts = np.arange(first, stop)[:, None] * self.batch_size
            numbers = starts + np.arange(slots.start, slots.stop)
            return np.where(numbers < self.rows, numbers, PADDING)
        stretches = self._stretches(epoch)
        return np.hstack([self._lane(epoch, lane, stretches[lane], first, stop) for lane in lanes])

    def _stretches(self, epoch: int) -> list[range]:
        """Each lane's rows, to be taken modulo the row count."""
        edges = self.batch_size * np.arange(self.lanes + 1) // self.lanes
        full_steps, rest = divmod(self.rows, self.batch_size)
        lengths = np.diff(edges * full_steps + np.minimum(edges, rest))
        key = key_of(str(self.seed), "stretches", epoch)
        arrangement = permutation(key, self.lanes)
        starts = np.empty(self.lanes, np.int64)
        starts[arrangement] = key % self.rows + offsets_of(lengths[arrangement])[:-1]
        return [range(start, start + n) for start, n in zip(starts, lengths, strict=True)]

    def _lane(self, epoch: int, lane: int, stretch: range, first: int, stop: int) -> np.ndarray:
        share = len(self.slots_of(range(lane, lane + 1)))
        chunk_rows = share * self.steps_per_chunk
        whole_chunks = len(stretch) // chunk_rows
        chunks = permutation(key_of(str(self.seed), "chunks", epoch, lane), whole_chunks)
        turns = range(first // self.steps_per_chunk, (stop - 1) // self.steps_per_chunk + 1)
        numbers = np.full((len(turns), chunk_rows), PADDING, np.int64)
        for visited, turn in zip(numbers, turns, strict=True):
            index = int(chunks[turn]) if turn < whole_chunks else turn  # a short chunk comes last
            chunk = stretch[index * chunk_rows : (index + 1) * chunk_rows]
            within = permutation(key_of(str(self.seed), "rows", epoch, lane, turn), len(chunk))
            rows = chunk.start + within
            visited[: len(chunk)] = rows % self.rows if chunk.stop > self.rows else rows
        skipped = first % self.steps_per_chunk
        return numbers.reshape(-1, share)[skipped : skipped + stop - first]
