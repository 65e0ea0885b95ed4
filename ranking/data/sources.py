"""Sources made from other sources."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ranking.core.features import offsets_of
from ranking.core.kernels.hashing import key_of
from ranking.data.rows import RawRows, Source


class Joined:
    """Several sources, one after the other."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts = [part for part in parts if part.rows]
        self._firsts = offsets_of(tuple(part.rows for part in self._parts))
        self.rows = int(self._firsts[-1])

    def read(self, start: int, stop: int) -> RawRows:
        pieces = []
        while start < stop:
            index = int(np.searchsorted(self._firsts, start, "right")) - 1
            first, end = int(self._firsts[index]), min(stop, int(self._firsts[index + 1]))
            pieces.append(self._parts[index].read(start - first, end - first))
            start = end
        return RawRows.join(pieces)

    def click_marks(self) -> tuple[np.ndarray, np.ndarray]:
        rows, clicks = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
        for part in self._parts:
            part_rows, part_clicks = part.click_marks()
            rows.append(part_rows[1:] + rows[-1][-1])
            clicks.append(part_clicks[1:] + clicks[-1][-1])
        return np.concatenate(rows), np.concatenate(clicks)


@dataclass(frozen=True)
class Sliced:
    source: Source
    first: int
    rows: int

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


class DownSampled:
    """Every click, and a share `rate` of the non-clicks with 1 / `rate` times their weight.

    The kept non-clicks are evenly spaced from a seeded start. So the number kept before any row
    follows from the clicks before it, and the rows can be numbered without reading them.
    """

    def __init__(self, source: Source, rate: float, seed: int) -> None:
        self._source, self._rate = source, rate
        self._phase = key_of(seed, "down-sampling") % 2**20 / 2**20
        self._mark_rows, self._mark_clicks = source.click_marks()
        self._mark_kept = self._mark_clicks + self._kept(self._mark_rows - self._mark_clicks)
        self.rows = int(self._mark_kept[-1])

    def _kept(self, non_clicks: np.ndarray) -> np.ndarray:
        return np.floor(non_clicks * self._rate + self._phase).astype(np.int64)

    def read(self, start: int, stop: int) -> RawRows:
        first = int(np.searchsorted(self._mark_kept, start, "right")) - 1
        last = int(np.searchsorted(self._mark_kept, stop, "left"))
        # A few marks at a time: at a low rate the rows read far outnumber the rows kept.
        marks = [*range(first, last, 32), last]
        kept = RawRows.join([self._between(*pair) for pair in pairwise(marks)])
        skipped = int(self._mark_kept[first])
        return kept.slice(start - skipped, stop - skipped)

    def _between(self, first: int, last: int) -> RawRows:
        rows = self._source.read(int(self._mark_rows[first]), int(self._mark_rows[last]))
        clicked = rows.label > 0
        before = self._mark_rows[first] - self._mark_clicks[first]
        chosen = np.diff(self._kept(before + offsets_of(~clicked))) > 0
        weight = np.where(clicked, rows.weight, rows.weight / np.float32(self._rate))
        return replace(rows, weight=weight).select(clicked | chosen)

    def click_marks(self) -> tuple[np.ndarray, np.ndarray]:
        return self._mark_kept, self._mark_clicks
