from statistics import NormalDist

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ranking.results.paired_auc import auc_difference


def two_models(rng, rows, click_rate=0.25, separations=(1.0, 1.1)):
    """Labels, and two scores of unit variance whose noise is mostly shared."""
    labels = (rng.random(rows) < click_rate).astype(np.float32)
    shared = rng.normal(size=rows) * 0.9**0.5
    return labels, *(d * labels + shared + rng.normal(size=rows) * 0.1**0.5 for d in separations)


def test_it_is_delongs_by_all_pairs_with_ties():
    labels, *scores = two_models(np.random.default_rng(0), 300)
    first, second = (np.round(score) for score in scores)
    wins = [(np.sign(s[labels == 1, None] - s[labels == 0]) + 1) / 2 for s in (first, second)]
    covariance = sum(
        np.cov([pairs.mean(axis) for pairs in wins]) / wins[0].shape[1 - axis] for axis in (0, 1)
    )
    contrast = np.array([-1, 1])
    result = auc_difference(labels, np.ones(300), first, second)
    assert result.difference == pytest.approx(wins[1].mean() - wins[0].mean())
    assert result.standard_error == pytest.approx(np.sqrt(contrast @ covariance @ contrast))
    assert result.high - result.low == pytest.approx(2 * 1.959964 * result.standard_error)


def test_weights_count_as_in_scikit_learn_and_their_scale_does_not():
    rng = np.random.default_rng(1)
    labels, first, second = two_models(rng, 500)
    weights = rng.integers(0, 5, 500).astype(np.float32)
    result = auc_difference(labels, weights, first.round(1), second)
    aucs = [roc_auc_score(labels, s, sample_weight=weights) for s in (first.round(1), second)]
    assert result.difference == pytest.approx(aucs[1] - aucs[0])
    scaled = auc_difference(labels, weights * 1000, first.round(1), second)
    assert scaled.standard_error == pytest.approx(result.standard_error)


@pytest.mark.parametrize(
    ("click_rate", "is_weighted", "is_tied"),
    [(0.25, False, False), (0.03, False, False), (0.25, True, False), (0.25, True, True)],
)
def test_the_interval_covers_the_true_difference_95_times_in_100(click_rate, is_weighted, is_tied):
    cdf = np.vectorize(NormalDist().cdf)

    def true_auc(separation):
        if not is_tied:
            return cdf(separation / 2**0.5)
        edges = np.arange(-10.5, 11)
        clicks, others = np.diff(cdf(edges - separation)), np.diff(cdf(edges))
        return clicks @ (np.cumsum(others) - others / 2)

    rng, truth, covered = np.random.default_rng(2), true_auc(1.1) - true_auc(1.0), []
    for _ in range(1500):
        labels, *scores = two_models(rng, 2000, click_rate)
        weights = rng.exponential(size=2000) if is_weighted else np.ones(2000)
        result = auc_difference(labels, weights, *(s.round() if is_tied else s for s in scores))
        covered.append(result.low <= truth <= result.high)
    assert 0.933 < np.mean(covered) < 0.967  # three standard errors


def test_equal_scores_differ_by_nothing_and_one_click_gives_no_interval():
    labels, scores, _ = two_models(np.random.default_rng(3), 100)
    assert set(vars(auc_difference(labels, np.ones(100), scores, scores)).values()) == {0}
    assert auc_difference(np.eye(100)[0], np.ones(100), scores, -scores) is None
    assert auc_difference(labels, 1 - labels, scores, -scores) is None
