"""Sources made from other sources."""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ranking.core.features import offsets_of
from ranking.core.kernels.hashing import key_of
from ranking.core.system.threads import tasks_in_threads
from ranking.data.packed_list import PackedList
from ranking.data.rows import Grain, RawRows, Source

_MARKS_PER_READ = 32


class Joined:
    """Several sources, one after the other.

    It travels to tasks with each part pickled apart, so that a task unpacks only those it reads.
    """

    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts: Sequence[Source] = [part for part in parts if part.rows]
        self._firsts = offsets_of(tuple(part.rows for part in self.parts))
        self.rows = int(self._firsts[-1])

    def __getstate__(self) -> dict[str, Any]:
        return {
            "parts": self._packed,
            "_firsts": self._firsts,
            "rows": self.rows,
            "grain": self.grain,
        }

    @functools.cached_property
    def _packed(self) -> PackedList:
        return self.parts if isinstance(self.parts, PackedList) else PackedList(self.parts)

    @functools.cached_property
    def grain(self) -> Grain:
        grains = [part.grain for part in self.parts]
        coarsest = max(grains, key=lambda grain: grain.read_rows, default=Grain())
        if all(grain.seams is None for grain in grains):
            return coarsest
        seams = [
            first + (np.arange(0, rows, coarsest.read_rows) if own.seams is None else own.seams)
            for own, first, rows in zip(grains, self._firsts, np.diff(self._firsts), strict=False)
        ]
        return coarsest.with_seams(np.concatenate(seams), self.rows)

    def with_copies(self) -> "Joined":
        return Joined(list(tasks_in_threads(lambda part: part.with_copies(), self.parts)))

    def read(self, start: int, stop: int) -> RawRows:
        pieces = []
        while start < stop:
            index = int(np.searchsorted(self._firsts, start, "right")) - 1
            first, end = int(self._firsts[index]), min(stop, int(self._firsts[index + 1]))
            pieces.append(self.parts[index].read(start - first, end - first))
            start = end
        return RawRows.join(pieces)

    def click_marks(self) -> tuple[np.ndarray, np.ndarray]:
        rows, clicks = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
        for part in self.parts:
            part_rows, part_clicks = part.click_marks()
            rows.append(part_rows[1:] + rows[-1][-1])
            clicks.append(part_clicks[1:] + clicks[-1][-1])
        return np.concatenate(rows), np.concatenate(clicks)


@dataclass(frozen=True)
class Sliced:
    source: Source
    first: int
    rows: int

    @functools.cached_property
    def grain(self) -> Grain:
        whole = self.source.grain
        return (
            whole if whole.seams is None else whole.with_seams(whole.seams - self.first, self.rows)
        )

    def with_copies(self) -> "Sliced":
        return replace(self, source=self.source.with_copies())

    def read(self, start: int, stop: int) -> RawRows:
        return self.source.read(self.first + start, self.first + stop)

    def click_marks(self) -> tuple[np.ndarray, np.ndarray]:
        rows, clicks = self.source.click_marks()

        def clicks_before(row: int) -> int:
            mark = np.searchsorted(rows, row, "right") - 1
            if rows[mark] == row:
                return int(clicks[mark])
            return int(clicks[mark]) + int(self.source.read(int(rows[mark]), row).label.sum())

        end = self.first + self.rows
        inside = (rows > self.first) & (rows < end)
        counts = np.r_[clicks_before(self.first), clicks[inside], clicks_before(end)]
        return np.r_[self.first, rows[inside], end] - self.first, counts - counts[0]


def first_rows(source: Source, rows: int | None) -> Source:
    return Sliced(source, 0, rows) if rows and rows < source.rows else source


def numbers_in_files(source: Source, start: int, stop: int) -> np.ndarray:
    """int64: which these rows are of all the good ones in the files that the source is made of."""
    if isinstance(source, Sliced):
        return numbers_in_files(source.source, source.first + start, source.first + stop)
    if isinstance(source, Thinned):
        return source.numbers_in_files(start, stop)
    return np.arange(start, stop)


class Thinned(ABC):
    """Some of a source's rows, chosen so that they can be numbered without reading them."""

    def __init__(self, source: Source, kept_rows: np.ndarray, kept_clicks: np.ndarray) -> None:
        """The counts are of those before each of the source's click marks."""
        self._source, self._kept_rows, self._kept_clicks = source, kept_rows, kept_clicks
        self._mark_rows, self._mark_clicks = source.click_marks()
        self.rows = int(kept_rows[-1])

    @functools.cached_property
    def grain(self) -> Grain:
        whole = self._source.grain
        if whole.seams is None:
            return whole
        seams = self._kept_rows[np.searchsorted(self._mark_rows, whole.seams)]
        return whole.with_seams(seams, self.rows)

    def with_copies(self) -> "Thinned":
        copied = copy.copy(self)
        copied._source = self._source.with_copies()
        vars(copied).pop("grain", None)
        return copied

    @abstractmethod
    def _thin(self, rows: RawRows, non_clicks: int, clicks: int) -> RawRows:
        """Those to keep, of rows that follow so many non-clicks and clicks."""

    def read(self, start: int, stop: int) -> RawRows:
        return self._read(start, stop, self._source.read)

    def numbers_in_files(self, start: int, stop: int) -> np.ndarray:
        def numbered(first: int, end: int) -> RawRows:
            """The numbers are thinned in the place of the dense values."""
            numbers = numbers_in_files(self._source, first, end)
            return replace(self._source.read(first, end), dense=numbers[:, None])

        return self._read(start, stop, numbered).dense[:, 0]

    def _read(self, start: int, stop: int, read: Callable[[int, int], RawRows]) -> RawRows:
        first = int(np.searchsorted(self._kept_rows, start, "right")) - 1
        last = int(np.searchsorted(self._kept_rows, stop, "left"))
        # A few marks at a time: at a low rate the rows read far outnumber the rows kept.
        used = np.flatnonzero(np.diff(self._kept_rows[first : last + 1]))
        groups = np.split(first + used, np.flatnonzero(np.diff(used // _MARKS_PER_READ)) + 1)
        kept = RawRows.join([self._between(group[0], group[-1] + 1, read) for group in groups])
        skipped = int(self._kept_rows[first])
        return kept.slice(start - skipped, stop - skipped)

    def _between(self, first: int, last: int, read: Callable[[int, int], RawRows]) -> RawRows:
        start, clicks = int(self._mark_rows[first]), int(self._mark_clicks[first])
        rows = read(start, int(self._mark_rows[last]))
        return self._thin(rows, start - clicks, clicks)

    def click_marks(self) -> tuple[np.ndarray, np.ndarray]:
        return self._kept_rows, self._kept_clicks


class DownSampled(Thinned):
    """Every click, and a share `rate` of the non-clicks with 1 / `rate` times their weight.

    The kept non-clicks are evenly spaced from a seeded start. So the number kept before any row
    follows from the clicks before it.
    """

    def __init__(self, source: Source, rate: float, seed: int) -> None:
        self._rate, self._phase = rate, key_of(seed, "down-sampling") % 2**20 / 2**20
        rows, clicks = source.click_marks()
        super().__init__(source, clicks + self._kept(rows - clicks), clicks)

    def _kept(self, non_clicks: np.ndarray) -> np.ndarray:
        return np.floor(non_clicks * self._rate + self._phase).astype(np.int64)

    def _thin(self, rows: RawRows, non_clicks: int, clicks: int) -> RawRows:
        clicked = rows.label > 0
        chosen = np.diff(self._kept(non_clicks + offsets_of(~clicked))) > 0
        weight = np.where(clicked, rows.weight, rows.weight / np.float32(self._rate))
        return replace(rows, weight=weight).select(clicked | chosen)
