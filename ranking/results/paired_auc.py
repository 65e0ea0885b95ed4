"""The difference between two models' AUCs on the same rows, with DeLong's confidence interval.

An AUC is the weighted mean, over clicks, of the share of non-clicks that score lower, and likewise
over non-clicks. Its variance follows from how those shares vary by row, and that of a difference
from how their differences do (DeLong, DeLong and Clarke-Pearson, 1988).
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

CONFIDENCE = 0.95


@dataclass(frozen=True)
class AucDifference:
    difference: float
    standard_error: float
    low: float
    high: float


def auc_difference(
    labels: np.ndarray, weights: np.ndarray, baseline: np.ndarray, other: np.ndarray
) -> AucDifference | None:
    """The AUC of `other` less that of `baseline`, all [N]. None without two rows of each class."""
    weights = weights.astype(np.float64)
    classes = [(labels > 0) & (weights > 0), (labels <= 0) & (weights > 0)]
    if min(map(np.count_nonzero, classes)) < 2:
        return None
    gains = _placements(other, labels, weights) - _placements(baseline, labels, weights)
    difference = float(np.average(gains[classes[0]], weights=weights[classes[0]]))
    variance = 0.0
    for rows in classes:
        influence = weights[rows] / weights[rows].sum() * (gains[rows] - difference)
        variance += np.square(influence).sum() * len(influence) / (len(influence) - 1)
    error = math.sqrt(variance)
    margin = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * error
    return AucDifference(difference, error, difference - margin, difference + margin)


def _placements(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The share of the other class that each row is rightly ranked against. Ties are half."""
    rank = np.unique(scores, return_inverse=True)[1]

    def share_below(is_counted: np.ndarray) -> np.ndarray:
        at_rank = np.bincount(rank, weights * is_counted)
        return ((np.cumsum(at_rank) - at_rank / 2) / at_rank.sum())[rank]

    return np.where(labels > 0, share_below(labels <= 0), 1 - share_below(labels > 0))
