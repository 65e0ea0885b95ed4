"""Whether a model's predictions are too far from the click rates to be taken as probabilities."""

import numpy as np

from ranking.results.scores import Scores

_TOLERANCE = 0.1  # of the clicks
_STANDARD_ERRORS = 3
_GROUPS = 10


def calibration_warning(scores: Scores, calibration: float | None) -> str | None:
    """`calibration` is that of all evaluation rows, of which `scores` may be a sample."""
    if calibration is None:
        return None
    predicted = np.exp(-np.logaddexp(0, -scores.logit.astype(np.float64)))
    if abs(calibration - 1) > _TOLERANCE and _misplaced_share(scores, predicted, groups=1):
        return (
            f"poor calibration: the model predicts {calibration:.2f} times the clicks of the "
            "evaluation rows. Train longer or let the learning rate decay, and check that the "
            "training rows have the same click rate, after any data.class_weights."
        )
    if (share := _misplaced_share(scores, predicted, _GROUPS)) > _TOLERANCE:
        return (
            f"poor calibration: in {_GROUPS} groups of rows by prediction, the predicted clicks "
            f"are off by {share:.0%} of all clicks. See the chart of click rate by prediction. "
            "Predictions that are too extreme come from overfitting, and timid ones from too "
            "little training."
        )
    return None


def _misplaced_share(scores: Scores, predicted: np.ndarray, groups: int) -> float:
    """The gaps between predicted and real clicks that chance does not explain, over all clicks."""
    edges = np.quantile(predicted, np.arange(1, groups) / groups)
    group = np.searchsorted(edges, predicted)
    weight = scores.weight.astype(np.float64)
    errors = weight * (predicted - scores.label)
    gaps = np.abs(np.bincount(group, errors))
    # The model's own variance is too small where one or two rare clicks fall in a group.
    variances = np.maximum(
        np.bincount(group, weight**2 * predicted * (1 - predicted)), np.bincount(group, errors**2)
    )
    clicks = weight @ scores.label
    return float(gaps[gaps > _STANDARD_ERRORS * np.sqrt(variances)].sum() / clicks) if clicks else 0
