"""Which rows make each step: a pure function of the row count, seed and batch size."""

from dataclasses import dataclass

import numpy as np

from ranking.core.batch import PADDING
from ranking.core.features import offsets_of
from ranking.core.kernels.hashing import key_of, permutation

# Changing this changes every stored run's order.
_CHUNK_ROWS = 2048
# Up to here, all the rows can wait in memory for their turn, where reading by chunks is slow.
SMALL_DATA_ROWS = 1 << 22
# Each block has one Parquet row group that is decoded twice, and these hold up to a million rows.
_BLOCK_ROWS = 1 << 23


def block_rows_for(rows: int) -> int:
    return _BLOCK_ROWS if rows > SMALL_DATA_ROWS else 0


@dataclass(frozen=True)
class Order:
    """A batch has `batch_size` slots, shared out among `lanes`; a worker owns whole lanes.

    Unshuffled, step k is the next `batch_size` rows. Shuffled, each epoch cuts the data into one
    stretch for each lane, from a random start. A lane visits the chunks of its stretch in random
    order, and each chunk's rows in random order. So every batch draws evenly on the whole data,
    however it is sorted, while reads stay contiguous.

    With `block_rows`, a lane visits blocks of that size in random order, and each block's chunks
    as they are stored.
    """

    rows: int
    batch_size: int
    lanes: int
    seed: int | None  # None: not shuffled
    block_rows: int = 0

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
        turns = range(first // self.steps_per_chunk, (stop - 1) // self.steps_per_chunk + 1)
        chunks = self._chunks(epoch, lane, whole_chunks, chunk_rows, np.array(turns))
        numbers = np.full((len(turns), chunk_rows), PADDING, np.int64)
        for visited, turn, index in zip(numbers, turns, chunks.tolist(), strict=True):
            chunk = stretch[index * chunk_rows : (index + 1) * chunk_rows]
            within = permutation(key_of(str(self.seed), "rows", epoch, lane, turn), len(chunk))
            rows = chunk.start + within
            visited[: len(chunk)] = rows % self.rows if chunk.stop > self.rows else rows
        skipped = first % self.steps_per_chunk
        return numbers.reshape(-1, share)[skipped : skipped + stop - first]

    def _chunks(
        self, epoch: int, lane: int, whole_chunks: int, chunk_rows: int, turns: np.ndarray
    ) -> np.ndarray:
        """Which chunk of its stretch a lane visits at each turn. A short one comes last."""
        key, per_block = key_of(str(self.seed), "chunks", epoch, lane), 1
        # Or the lanes would move in step through files that are each sorted, such as days.
        start = 0
        if self.block_rows and whole_chunks:
            per_block = -(-self.block_rows // chunk_rows)
            start = key_of(str(self.seed), "start", epoch, lane) % whole_chunks
        whole_blocks = whole_chunks // per_block
        blocks = np.append(permutation(key, whole_blocks), whole_blocks)
        chunks = blocks[np.minimum(turns // per_block, whole_blocks)] * per_block
        chunks += start + turns % per_block
        return np.where(turns < whole_chunks, chunks % max(1, whole_chunks), turns)
