"""Area under the ROC curve, from counts that merge and stay bounded."""

from collections.abc import Callable

import numpy as np

from ranking.core.kernels.jit import kernel

Gather = Callable[[np.ndarray], np.ndarray]  # concatenates an array across the workers

_MAX_SCORES = 1 << 19


class ScoreCounts:
    """The weight of clicks and of non-clicks at each score.

    Exact up to half a million distinct scores. Past that, neighbours that together hold about
    2^-18 of the weight are joined. Bins of a fixed width would lose tightly clustered scores.
    """

    def __init__(self, most_scores: int = _MAX_SCORES) -> None:
        """With a lower `most_scores`, both figures are coarser in proportion."""
        self._most_scores = most_scores
        self._parts = [np.empty((0, 3))]  # with the columns of `table()`
        self._pending = 0

    def add(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        rows = np.stack([scores, weights * labels, weights * (1 - labels)], 1, dtype=np.float64)
        has_weight = weights > 0
        self._parts.append(rows if has_weight.all() else rows[has_weight])
        self._pending += len(self._parts[-1])
        if self._pending > 2 * self._most_scores:
            self.table()

    def table(self) -> np.ndarray:
        """Rows of (score, click weight, non-click weight), by rising score."""
        rows = _by_score(self._parts)
        count, clicks, others = _sum_ties(rows)
        if count > self._most_scores:
            count = _join_neighbours(rows[:count], clicks, others, self._most_scores)
        self._parts, self._pending = [rows[:count].copy()], 0
        return self._parts[0]

    def auc(self, gather: Gather = np.asarray) -> float | None:
        """Over all workers. None unless both classes have weight. A tie counts as half."""
        own = self.table()
        tables = np.require(gather(own), requirements=["C", "W"])  # so one compilation
        sums = [_pairs_in_order(own, tables), own[:, 1].sum(), own[:, 2].sum()]
        pairs, clicks, others = gather(np.array([sums])).sum(axis=0).tolist()
        return min(1.0, pairs / (clicks * others)) if clicks and others else None


def _by_score(parts: list[np.ndarray]) -> np.ndarray:
    rows = np.concatenate(parts)
    # `sort` is several times faster than `argsort`, so each index rides in its score's last bits.
    last_bits = 2 ** len(rows).bit_length() - 1
    keys = _keys(rows.view(np.int64), last_bits)
    keys.sort()
    rows, is_rising = _taken(rows, keys, last_bits)
    # Those that differ only in the last bits are side by side, but may be the wrong way round.
    if not is_rising:
        rows, _ = _taken(rows, np.argsort(rows[:, 0], kind="stable"), last_bits)
    return rows


@kernel()
def _keys(bits: np.ndarray, last_bits: int) -> np.ndarray:
    keys = np.empty(len(bits), np.int64)
    for at in range(len(bits)):
        score = bits[at, 0]
        rising = score ^ ((score >> 63) & 0x7FFFFFFFFFFFFFFF)  # even for negative scores
        keys[at] = (rising & ~last_bits) | at
    return keys


@kernel()
def _taken(rows: np.ndarray, keys: np.ndarray, last_bits: int) -> tuple[np.ndarray, bool]:
    """The rows that the keys end in, and whether their scores rise."""
    taken, is_rising, previous = np.empty_like(rows), True, -np.inf
    for at in range(len(keys)):
        row = np.uintp(keys[at] & last_bits)
        score = rows[row, 0]
        taken[at, 0], taken[at, 1], taken[at, 2] = score, rows[row, 1], rows[row, 2]
        is_rising &= score >= previous
        previous = score
    return taken, is_rising


@kernel()
def _sum_ties(rows: np.ndarray) -> tuple[int, float, float]:
    """In place. Gives the number of rows that are left, and the sums of the two weights."""
    count, previous, clicks, others, all_clicks, all_others = 0, np.nan, 0.0, 0.0, 0.0, 0.0
    for at in range(len(rows)):
        score, click, other = rows[at, 0], rows[at, 1], rows[at, 2]
        is_tie = score == previous
        clicks, others = clicks * is_tie + click, others * is_tie + other
        count += not is_tie
        rows[count - 1, 0], rows[count - 1, 1], rows[count - 1, 2] = score, clicks, others
        previous, all_clicks, all_others = score, all_clicks + click, all_others + other
    return count, all_clicks, all_others


@kernel()
def _join_neighbours(rows: np.ndarray, all_clicks: float, all_others: float, most: int) -> int:
    """In place. Gives the number of rows that are left."""
    # Each class counts for half, so that rare clicks keep their resolution.
    per_click = most / 4 / all_clicks if all_clicks else 0.0
    per_other = most / 4 / all_others if all_others else 0.0
    count, first, before = 0, 0, 0.0
    while first < len(rows):
        end, stop, mass, moment, clicks, others = np.floor(before) + 1, first, 0.0, 0.0, 0.0, 0.0
        while stop < len(rows) and before < end:
            own = rows[stop, 1] * per_click + rows[stop, 2] * per_other
            # A heavy score stays alone and exact, so that later rows can still tie with it.
            if own >= 1 and stop > first:
                break
            mass, moment, before = mass + own, moment + own * rows[stop, 0], before + own
            clicks, others, stop = clicks + rows[stop, 1], others + rows[stop, 2], stop + 1
        centre = moment / mass if mass else rows[first, 0]
        rows[count, 0] = min(max(centre, rows[first, 0]), rows[stop - 1, 0])
        rows[count, 1], rows[count, 2] = clicks, others
        count, first = count + 1, stop
    return count


@kernel()
def _pairs_in_order(own: np.ndarray, tables: np.ndarray) -> float:
    """The weight of the pairs of a click in `own` and a lower non-click in any of the tables."""
    pairs, top, clicks_above, previous = 0.0, -1, 0.0, -np.inf
    for at in range(len(tables) - 1, -1, -1):
        score = tables[at, 0]
        if score > previous:  # the end of another table
            top, clicks_above = len(own) - 1, 0.0
        while top >= 0 and own[top, 0] > score:
            top, clicks_above = top - 1, clicks_above + own[top, 1]
        tied = own[top, 1] if top >= 0 and own[top, 0] == score else 0.0
        pairs, previous = pairs + tables[at, 2] * (clicks_above + tied / 2), score
    return pairs
