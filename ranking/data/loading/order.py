"""Which rows make each step: a pure function of the row count, seed and batch size."""

from dataclasses import dataclass

import numpy as np

from ranking.core.batch import PADDING
from ranking.core.features import offsets_of
from ranking.core.kernels.hashing import key_of, permutation

# Changing this changes every stored run's order.
_CHUNK_ROWS = 2048
# Up to here, all the rows can wait in memory for their turn, where reading by chunks is slow.
_SMALL_DATA_ROWS = 1 << 20
# Each block has one Parquet row group that is decoded twice, and these hold up to a million rows.
_BLOCK_ROWS = 1 << 23


def block_rows_for(rows: int) -> int:
    return _BLOCK_ROWS if rows > _SMALL_DATA_ROWS else 0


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
    earlier_rows: int = 0  # of the runs that this one continues. They change no step's rows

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

    def places_before(self, rows: np.ndarray, lanes: range) -> np.ndarray:
        """Unshuffled: how many of an epoch's slots of these lanes come before each row."""
        slots, (steps, within) = self.slots_of(lanes), np.divmod(rows, self.batch_size)
        return np.asarray(steps * len(slots) + (within - slots.start).clip(0, len(slots)))

    def chunks(self, epoch: int, steps: range, lanes: range) -> np.ndarray:
        """int64 [N, 3]: the turn, and the start and stop, of what shuffled steps of an epoch read.

        A turn is `steps_per_chunk` steps. A chunk that runs past the last row is two ranges.
        """
        turns, stretches, found = self._turns(steps.start, steps.stop), self._stretches(epoch), []
        for lane in lanes:
            starts, stops = self._chunks(epoch, lane, stretches[lane], turns)
            for shift in (0, self.rows):
                edges = (np.array([starts, stops]) - shift).clip(0, self.rows)
                found.append(np.column_stack([turns, *edges])[edges[0] < edges[1]])
        return np.vstack(found)

    def _turns(self, first: int, stop: int) -> np.ndarray:
        return np.arange(first // self.steps_per_chunk, (stop - 1) // self.steps_per_chunk + 1)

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
        share, turns = len(self.slots_of(range(lane, lane + 1))), self._turns(first, stop)
        starts, stops = self._chunks(epoch, lane, stretch, turns)
        numbers = np.full((len(turns), share * self.steps_per_chunk), PADDING, np.int64)
        for visited, *chunk in zip(
            numbers, turns.tolist(), starts.tolist(), stops.tolist(), strict=True
        ):
            turn, start, end = chunk
            rows = start + permutation(
                key_of(str(self.seed), "rows", epoch, lane, turn), end - start
            )
            visited[: end - start] = rows % self.rows if end > self.rows else rows
        skipped = first % self.steps_per_chunk
        return numbers.reshape(-1, share)[skipped : skipped + stop - first]

    def _chunks(
        self, epoch: int, lane: int, stretch: range, turns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The start and stop of the chunk that a lane visits at each turn. A short one is last."""
        chunk_rows = len(self.slots_of(range(lane, lane + 1))) * self.steps_per_chunk
        whole_chunks, short_rows = divmod(len(stretch), chunk_rows)
        per_block, first = 1, whole_chunks  # the short chunk lies before the first block
        if self.block_rows:
            per_block = -(-self.block_rows // chunk_rows)
            # Or the lanes would move in step through files that are each sorted, such as days.
            first = key_of(str(self.seed), "first chunk", epoch, lane) % (whole_chunks + 1)
        whole_blocks = whole_chunks // per_block
        blocks = permutation(key_of(str(self.seed), "chunks", epoch, lane), whole_blocks)
        visited = np.append(blocks, whole_blocks)[np.minimum(turns // per_block, whole_blocks)]
        chunks = (first + 1 + visited * per_block + turns % per_block) % (whole_chunks + 1)
        starts = stretch.start + chunks * chunk_rows - (chunks > first) * (chunk_rows - short_rows)
        sizes = np.where(turns == whole_chunks, short_rows, chunk_rows) * (turns <= whole_chunks)
        return starts, starts + sizes


@dataclass(frozen=True)
class InShares(Order):
    """Unshuffled, where it is no matter who gets which rows: each worker takes one stretch.

    So no two decode the same row group. Only the shape of the steps is that of an `Order`.
    """

    def places_before(self, rows: np.ndarray, lanes: range) -> np.ndarray:
        slots, steps = self.slots_of(lanes), self.steps_per_epoch
        return np.asarray((rows - slots.start * steps).clip(0, len(slots) * steps))

    def _within_epoch(self, epoch: int, first: int, stop: int, lanes: range) -> np.ndarray:
        slots = self.slots_of(lanes)
        places = np.arange(first * len(slots), stop * len(slots)).reshape(-1, len(slots))
        numbers = slots.start * self.steps_per_epoch + places
        return np.where(numbers < self.rows, numbers, PADDING)
