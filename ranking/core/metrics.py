"""Evaluation metrics: weighted means over all rows."""

import math
from typing import Any

import numpy as np

from ranking.core.auc import Gather, ScoreCounts

TERMS = 5  # that `row_terms` gives


class Metrics:
    def __init__(self) -> None:
        self._scores = ScoreCounts()
        self._sums = np.zeros(TERMS)

    def add(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        """Counts real rows, each argument [N]; the caller leaves padding out."""
        logits, labels, weights = (np.asarray(a, np.float64) for a in (logits, labels, weights))
        self._sums += [terms.sum() for terms in row_terms(logits, labels, weights)]
        self._scores.add(logits, labels, weights)

    def result(self, gather: Gather = np.asarray) -> dict[str, Any]:
        """Over all workers."""
        return metrics_of(gather(self._sums[None]).sum(axis=0), self._scores.auc(gather))


def row_terms(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """What each row adds to the rows, weight, clicks, predicted clicks and loss. All float64."""
    odds = np.exp(-np.abs(logits))  # of the less likely label, so they cannot overflow
    losses = np.log1p(odds) + np.maximum(logits * (1 - 2 * (labels > 0)), 0)
    probabilities = np.maximum(odds, logits >= 0) / (1 + odds)
    return [np.ones_like(weights), weights, *(weights * v for v in (labels, probabilities, losses))]


def metrics_of(sums: np.ndarray, auc: float | None) -> dict[str, Any]:
    """From the sums of `row_terms`. What the rows do not define, as one class's AUC, is None."""
    rows, weight, clicks, predicted, loss = sums.tolist()
    rate = clicks / weight if weight else 0.0
    entropy = -rate * math.log(rate) - (1 - rate) * math.log1p(-rate) if 0 < rate < 1 else 0
    return {
        "rows": int(rows),
        "auc": auc,
        "log_loss": loss / weight if weight else None,
        "normalized_entropy": loss / weight / entropy if entropy else None,
        "calibration": predicted / clicks if clicks else None,
    }
