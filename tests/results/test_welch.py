import numpy as np
import pytest
from scipy import stats

from ranking.results.welch import mean_difference


@pytest.mark.parametrize("sizes", [(2, 2), (2, 5), (3, 3), (5, 10), (200, 300)])
def test_it_is_scipys(sizes):
    rng = np.random.default_rng(0)
    for spread, shift in [(1, 0), (1, 1), (0.01, 3), (0.3, 0.001), (30, 10), (1, 1000)]:
        baseline = 0.8 + 1e-4 * rng.normal(size=sizes[0])
        other = 0.8 + 1e-4 * rng.normal(shift, spread, size=sizes[1])
        ours = mean_difference(baseline.tolist(), other.tolist())
        theirs = stats.ttest_ind(other, baseline, equal_var=False)
        assert ours.difference / ours.standard_error == pytest.approx(theirs.statistic)
        assert ours.p_value == pytest.approx(theirs.pvalue, rel=1e-6, abs=1e-300)
        assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval(), rel=1e-6)


def test_one_spread_is_enough_and_none_is_not():
    assert mean_difference([1, 1], [2, 4]).p_value == pytest.approx(2 * stats.t.sf(2, 1))
    assert mean_difference([1, 3], [0, 4]).p_value == pytest.approx(1)
    assert mean_difference([0.1] * 3, [0.7] * 3) is None
