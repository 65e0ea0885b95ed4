"""The points of the report's charts. Their number is bounded, however long the run."""

import numpy as np

from ranking.results.scores import Scores

Curve = tuple[np.ndarray, np.ndarray]  # x [N], y [N]

_MOST_POINTS = 250
_CALIBRATION_GROUPS = 20
_LEAST_GROUP_ROWS = 100


def averaged(x: np.ndarray, y: np.ndarray) -> Curve:
    """The finite points, or where those are too many, the means of runs of neighbours."""
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    group = np.arange(len(x)) * min(len(x), _MOST_POINTS) // max(1, len(x))
    sizes = np.bincount(group)
    return np.bincount(group, x) / sizes, np.bincount(group, y) / sizes


class RankedScores:
    """The weight of clicks and of non-clicks at each distinct score, rising."""

    def __init__(self, scores: Scores) -> None:
        is_counted = scores.weight > 0
        weight, label = scores.weight[is_counted].astype(np.float64), scores.label[is_counted]
        self._rows = len(weight)
        self._logits, rank = np.unique(scores.logit[is_counted], return_inverse=True)
        self._clicks = np.bincount(rank, weight * label)
        self._others = np.bincount(rank, weight * (1 - label))

    def roc(self) -> Curve | None:
        """False and true positive rates. None unless both classes have weight."""
        if not (self._clicks.any() and self._others.any()):
            return None
        x, y = (np.r_[0, np.cumsum(w[::-1])] / w.sum() for w in (self._others, self._clicks))
        # Evenly along the curve, so that its steep start is drawn as finely as the rest.
        along = np.linspace(0, 2, _MOST_POINTS)
        return np.interp(along, x + y, x), np.interp(along, x + y, y)

    def calibration(self) -> Curve | None:
        """Mean prediction and click rate, of groups of about equal weight."""
        if not self._rows:
            return None
        weight = self._clicks + self._others
        groups = min(_CALIBRATION_GROUPS, max(1, self._rows // _LEAST_GROUP_ROWS))
        middle = (np.cumsum(weight) - weight / 2) / weight.sum()
        group = np.unique(np.floor(middle * groups), return_inverse=True)[1]
        predicted = np.exp(-np.logaddexp(0, -self._logits.astype(np.float64))) * weight
        total = np.bincount(group, weight)
        return np.bincount(group, predicted) / total, np.bincount(group, self._clicks) / total
