"""How a worker's steps are cut into tasks that each decode some rows, and put together again."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, tee
from typing import NamedTuple

import numpy as np

from ranking.core.batch import Batch, Sliceable, join_batches
from ranking.core.features import offsets_of
from ranking.data.loading.order import Order
from ranking.data.loading.read_plan import plan_reads
from ranking.data.loading.split import Split
from ranking.data.loading.steps import Steps
from ranking.data.rows import Grain

_SMALL_BYTES = 1 << 30  # rows that may all wait in memory for their turn
_MOST_HELD_BYTES, _MOST_HELD_SHARE = 32 << 30, 0.25  # past these, a copy on disk costs less
_HELD_READS = Grain(read_rows=1 << 20, gap_rows=1)

# Like `map`, which is one: it is given the function that reads, and the tasks.
Run = Callable[[Callable[[range], Batch], Iterator[range]], Iterator[Batch]]


@dataclass(frozen=True)
class ByPlaces:
    """A task gives the rows of a range of places, in their order. It is the usual way."""

    steps: Steps
    task_rows: int  # about
    in_turn: bool  # whether one thread reads all the tasks. If not, none of them cuts a span

    def tasks(self) -> Iterator[range]:
        steps, grain, rows = self.steps, self.steps.split.source.grain, self.task_rows
        order, wanted = steps.order, steps.places_of(steps.steps)
        if order.seed is not None or grain.seams is None or order.rows <= rows:
            yield from map(steps.places_of, steps.blocks(rows))
            return
        per_epoch = order.steps_per_epoch * steps.batch_size
        seams = np.r_[order.places_before(grain.seams[:-1], steps.lanes), per_epoch]
        parts = replace(grain, seams=seams).cut(per_epoch, rows)
        stride = rows if self.in_turn else per_epoch
        edges = np.array([*(start for part in parts for start in part[::stride]), per_epoch])
        for epoch in range(wanted.start // per_epoch, -(-wanted.stop // per_epoch)):
            cuts = np.unique((edges + epoch * per_epoch).clip(wanted.start, wanted.stop))
            yield from (range(start, stop) for start, stop in pairwise(cuts.tolist()))

    def read(self, places: range) -> Batch:
        steps = self.steps
        return steps.with_draws(
            steps.split.before_expansion().take(steps.row_numbers(places)), places
        )

    def blocks(self, run: Run) -> Iterator[Batch]:
        """Of whole steps."""
        size, waiting, rows = self.steps.batch_size, list[Batch](), 0
        for result in run(self.read, self.tasks()):
            whole, count = Sliceable(result), len(result["label"])
            first = min(count, -rows % size)
            last = count - (count - first) % size
            if first:
                waiting, rows = [*waiting, whole[0:first]], rows + first
            if rows == size:
                yield join_batches(waiting)
                waiting, rows = [], 0
            if first < last:
                yield whole[first:last]
            if last < count:
                waiting, rows = [whole[last:count]], count - last


class Visit(NamedTuple):
    first_step: int
    stop_step: int
    span: int


@dataclass(frozen=True)
class BySpans:
    """A task gives a span as it is stored. The worker holds that until its lanes have used it.

    For shuffled rows of a source that costs too much to be read a chunk at a time.
    """

    steps: Steps
    seams: np.ndarray

    def held_rows(self, longest_span: int | None = None) -> int:
        """All of them, or a span for each lane. A lane holds two as it passes a seam."""
        rows, spans = self.steps.order.rows, np.diff(self.seams)
        if self._keeps_all:
            return rows
        # A lane is in a span for as long as that is.
        usual = int(np.average(spans, weights=spans))
        return min(rows, len(self.steps.lanes) * min(usual, longest_span or usual))

    def read(self, rows: range) -> Batch:
        return self.steps.split.before_expansion().take(np.arange(rows.start, rows.stop))

    def blocks(self, run: Run) -> Iterator[Batch]:
        steps, split = self.steps, self.steps.split.before_expansion()
        visits, to_read = tee(self.visits())
        coming = run(self.read, (range(*self.seams[one.span : one.span + 2]) for one in to_read))
        visit, stops = next(visits, None), dict[int, int]()
        held: dict[int, Sliceable] = {}
        for block in steps.blocks():
            while visit and visit.first_step < block.stop:
                held[visit.span], stops[visit.span] = Sliceable(next(coming)), visit.stop_step
                visit = next(visits, None)
            places = steps.places_of(block)
            numbers = steps.row_numbers(places)
            reads = plan_reads(numbers, _HELD_READS)
            batch = split.gather(numbers, reads, functools.partial(self._rows_of, held))
            held = {span: rows for span, rows in held.items() if stops[span] > block.stop}
            yield steps.with_draws(batch, places)

    def _rows_of(self, held: dict[int, Sliceable], start: int, stop: int) -> Batch:
        first, last = (np.searchsorted(self.seams, [start, stop - 1], "right") - 1).tolist()
        parts = (
            held[span][max(0, start - self.seams[span]) : stop - self.seams[span]]
            for span in range(first, last + 1)
        )
        return join_batches(list(parts))

    @property
    def _keeps_all(self) -> bool:
        return self.steps.order.rows * self.steps.bytes_per_row <= _SMALL_BYTES

    def visits(self) -> Iterator[Visit]:
        """By their first steps."""
        wanted, per_epoch = self.steps.steps, self.steps.order.steps_per_epoch
        kept: set[int] = set()
        for epoch in range(wanted.start // per_epoch, -(-wanted.stop // per_epoch)):
            for visit in self._visits_in(epoch):
                if not self._keeps_all:
                    yield visit
                elif visit.span not in kept:
                    kept.add(visit.span)
                    yield visit._replace(stop_step=wanted.stop)
            if len(kept) == len(self.seams) - 1:
                return

    def _visits_in(self, epoch: int) -> Iterator[Visit]:
        order, wanted = self.steps.order, self.steps.steps
        turn_steps, begin = order.steps_per_chunk, epoch * order.steps_per_epoch
        within = range(
            max(0, wanted.start - begin), min(order.steps_per_epoch, wanted.stop - begin)
        )
        turns, starts, stops = order.chunks(epoch, within, self.steps.lanes).T
        firsts, lasts = np.searchsorted(self.seams, [starts, stops - 1], "right") - 1
        counts = lasts - firsts + 1  # the spans that each chunk has rows in
        spans = np.repeat(firsts - offsets_of(counts)[:-1], counts) + np.arange(counts.sum())
        turns = np.repeat(turns, counts)
        by_span = np.lexsort((turns, spans))
        spans, turns = spans[by_span], turns[by_span]
        are_new = np.r_[True, (np.diff(spans) != 0) | (np.diff(turns) > 1)][: len(spans)]
        are_last = np.roll(are_new, -1)
        stop_steps = np.minimum((turns[are_last] + 1) * turn_steps, within.stop)
        visits = np.column_stack(
            [begin + turns[are_new] * turn_steps, begin + stop_steps, spans[are_new]]
        )
        return map(Visit._make, sorted(visits.tolist()))


def by_spans(steps: Steps) -> BySpans | None:
    """None where they are read by places."""
    order, seams = steps.order, steps.split.source.grain.seams
    if order.seed is None or seams is None:
        return None
    if not order.block_rows and order.rows * steps.bytes_per_row > _SMALL_BYTES:
        return None  # every span would be wanted all the time
    return BySpans(steps, seams)


def ready_for(order: Order, split: Split, status: Callable[[str], None]) -> Split:
    """With large row groups copied into small ones, where this order needs that."""
    if not _needs_copies(order, split):
        return split
    status("Copying any large row groups into the cache")
    return replace(split, source=split.source.with_copies())


def held_rows(steps: Steps) -> int:
    """In the spans that a worker holds, once its split is `ready_for` the order."""
    reading = by_spans(steps)
    if reading is None:
        return 0
    longest = None
    if _needs_copies(steps.order, steps.split):
        longest = 2 * steps.split.source.grain.read_rows
    return reading.held_rows(longest)


def _needs_copies(order: Order, split: Split) -> bool:
    if order.seed is None or split.source.grain.seams is None:
        return False
    steps = Steps(split, order, range(1), range(order.lanes))
    reading = by_spans(steps)
    if reading is None:
        return True
    held, whole = (rows * steps.bytes_per_row for rows in (reading.held_rows(), order.rows))
    return held > min(_MOST_HELD_BYTES, max(_SMALL_BYTES, _MOST_HELD_SHARE * whole))
