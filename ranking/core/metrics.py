"""Evaluation metrics: weighted means over all rows."""

import math
from typing import Any

import numpy as np

from ranking.core.auc import Gather, ScoreCounts


class Metrics:
    def __init__(self) -> None:
        self._scores = ScoreCounts()
        self._sums = np.zeros(5)  # rows, weight, clicks, predicted clicks, loss

    def add(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        """Counts real rows, each argument [N]; the caller leaves padding out."""
        logits, labels, weights = (np.asarray(a, np.float64) for a in (logits, labels, weights))
        odds = np.exp(-np.abs(logits))  # of the less likely label, so they cannot overflow
        losses = np.log1p(odds) + np.maximum(logits * (1 - 2 * (labels > 0)), 0)
        probabilities = np.maximum(odds, logits >= 0) / (1 + odds)
        weighted = [(weights * values).sum() for values in (1, labels, probabilities, losses)]
        self._sums += [len(logits), *weighted]
        self._scores.add(logits, labels, weights)

    def result(self, gather: Gather = np.asarray) -> dict[str, Any]:
        """Over all workers. A metric that the rows do not define, as one class's AUC, is None."""
        rows, weight, clicks, predicted, loss = gather(self._sums[None]).sum(axis=0).tolist()
        rate = clicks / weight if weight else 0.0
        entropy = -rate * math.log(rate) - (1 - rate) * math.log1p(-rate) if 0 < rate < 1 else 0
        return {
            "rows": int(rows),
            "auc": self._scores.auc(gather),
            "log_loss": loss / weight if weight else None,
            "normalized_entropy": loss / weight / entropy if entropy else None,
            "calibration": predicted / clicks if clicks else None,
        }
