import numpy as np
import pytest

from ranking.data.loading.read_plan import plan_reads
from ranking.data.rows import Grain


@pytest.mark.parametrize("first", [0, 2**62])
def test_planned_reads_cover_each_number_once(first):
    numbers = first + np.random.default_rng(0).permutation(np.r_[0:9000, 9100, 9100, 20_000])
    numbers[::100] = -1
    found = np.full(len(numbers), -1)
    reads = list(plan_reads(numbers, Grain()))
    for read in reads:
        found[read.places] = np.arange(read.start, read.stop)[read.picks]
    np.testing.assert_array_equal(found, numbers)
    assert sum(read.stop - read.start for read in reads) < 9200
    assert not list(plan_reads(np.full(3, -1), Grain()))
