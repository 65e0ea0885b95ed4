"""The difference between two means, with Welch's t-test, for which their spreads may differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, variance

import numpy as np

from ranking.results.paired_auc import CONFIDENCE

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(128)


@dataclass(frozen=True)
class MeanDifference:
    difference: float
    standard_error: float
    low: float
    high: float
    p_value: float  # two-sided


def mean_difference(baseline: Sequence[float], other: Sequence[float]) -> MeanDifference | None:
    """The mean of `other` less that of `baseline`, each of two or more. None if neither varies."""
    parts = [(variance(values) / len(values), len(values) - 1) for values in (baseline, other)]
    total = sum(part for part, _ in parts)
    if not total:
        return None
    freedom = 1 / sum((part / total) ** 2 / count for part, count in parts)
    difference, error = mean(other) - mean(baseline), math.sqrt(total)
    margin = _critical_t(freedom) * error
    p_value = _tails(abs(difference) / error, freedom)
    return MeanDifference(difference, error, difference - margin, difference + margin, p_value)


def _tails(t: float, freedom: float) -> float:
    """P(|T| > t). With T = sqrt(freedom) / tan(a), a's density is sin(a) ** (freedom - 1)."""

    def integral(stop: float) -> float:
        u = (_NODES + 1) / 2  # a = stop * u**3 smooths the fractional power at 0
        return stop * float(_WEIGHTS @ (u**2 * np.sin(stop * u**3) ** (freedom - 1)))

    return integral(math.atan2(math.sqrt(freedom), t)) / integral(math.pi / 2)


def _critical_t(freedom: float) -> float:
    low, high = 0.0, 1024.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _tails(middle, freedom) > 1 - CONFIDENCE else (low, middle)
    return high
