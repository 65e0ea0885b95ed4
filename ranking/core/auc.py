"""Area under the ROC curve, from counts that merge and stay bounded."""

import numpy as np

_MAX_SCORES = 1 << 19


class ScoreCounts:
    """The weight of clicks and of non-clicks at each score.

    Exact up to half a million distinct scores. Past that, neighbours that together hold about
    2^-18 of the weight are joined. Bins of a fixed width would lose tightly clustered scores.
    """

    def __init__(self) -> None:
        self._parts = [np.empty((3, 0))]  # each of scores, click weights and non-click weights
        self._pending = 0

    def add(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        columns = np.array([scores, weights * labels, weights * (1 - labels)], np.float64)
        has_weight = weights > 0
        self._parts.append(columns if has_weight.all() else columns[:, has_weight])
        self._pending += self._parts[-1].shape[1]
        if self._pending > 2 * _MAX_SCORES:
            self.table()

    def merge(self, table: np.ndarray) -> None:
        """Adds the rows of other instances' `table()`."""
        self._parts.append(table.T)

    def table(self) -> np.ndarray:
        """Rows of (score, click weight, non-click weight), by rising score."""
        columns = _by_score(self._parts)
        joined = _join_neighbours(*columns) if len(columns[0]) > _MAX_SCORES else np.array(columns)
        self._parts, self._pending = [joined], 0
        return joined.T

    def auc(self) -> float | None:
        """None unless both classes have weight. A tie counts as half."""
        _, clicks, others = _by_score(self._parts)
        if not (clicks.any() and others.any()):
            return None
        others_below = np.cumsum(others) - others / 2
        return float((clicks * others_below).sum() / (clicks.sum() * others.sum()))


def _by_score(parts: list[np.ndarray]) -> list[np.ndarray]:
    """The distinct scores, rising, and the two sums of weights at each."""
    scores, *weights = (np.concatenate(columns) for columns in zip(*parts, strict=True))
    if not len(scores):
        return [scores, *weights]
    order, scores = _sort(scores)
    is_first = np.r_[True, scores[1:] != scores[:-1]]
    groups = _numbered(is_first)
    return [scores[is_first], *(np.bincount(groups, column.take(order)) for column in weights)]


def _sort(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order, and the sorted scores.

    `sort` is several times faster than `argsort`, so each index rides in its score's last bits.
    """
    bits, last_bits = scores.view(np.int64), 2 ** len(scores).bit_length() - 1
    order = bits >> 63
    order &= 2**63 - 1
    order ^= bits  # as integers, these rise with the scores, even with the negative ones
    order &= ~last_bits
    order |= np.arange(len(scores))
    order.sort()
    order &= last_bits
    scores = scores.take(order)
    # Those that differ only in the last bits are side by side, but may be the wrong way round.
    if (scores[1:] < scores[:-1]).any():
        mended = np.argsort(scores, kind="stable")
        order, scores = order.take(mended), scores.take(mended)
    return order, scores


def _join_neighbours(scores: np.ndarray, clicks: np.ndarray, others: np.ndarray) -> np.ndarray:
    # Each class counts for half, so that rare clicks keep their resolution.
    mass = clicks / max(clicks.sum(), 1e-300)
    mass += others / max(others.sum(), 1e-300)
    mass *= _MAX_SCORES / 4
    place = np.cumsum(mass)
    place -= mass
    np.floor(place, out=place)
    # A heavy score stays alone and exact, so that later rows can still tie with it.
    is_first = np.r_[True, place[1:] != place[:-1]] | (mass >= 1)
    groups, firsts = _numbered(is_first), np.flatnonzero(is_first)
    lasts = np.r_[firsts[1:], len(scores)] - 1
    centres = np.bincount(groups, scores * mass) / np.bincount(groups, mass)
    centres = np.clip(centres, scores[firsts], scores[lasts])
    return np.array([centres, np.bincount(groups, clicks), np.bincount(groups, others)])


def _numbered(is_first: np.ndarray) -> np.ndarray:
    """Each element's group, from 0, where groups are runs that start at `is_first`."""
    groups = is_first.astype(np.intp)
    groups[0] = 0
    return np.cumsum(groups, out=groups)
