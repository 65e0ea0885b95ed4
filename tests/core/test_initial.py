"""Initial values."""

import numpy as np
import pytest
from scipy import stats

from ranking import Config, ModelConfig
from ranking.core.checkpoint.initial import initial_rows
from ranking.core.checkpoint.initializers import bias, matrix, table, uniform


def test_they_can_be_made_by_range_and_follow_the_name_and_the_seed():
    def rows(name, start, stop, seed):
        return initial_rows(name, (1000, 16), start, stop, table((1000, 16), Config()), seed)

    whole = rows("embeddings.3", 0, 1000, 0)
    np.testing.assert_array_equal(rows("embeddings.3", 123, 456, 0), whole[123:456])
    assert whole.std() == pytest.approx(0.02 / np.sqrt(3), rel=0.02)
    assert (whole != rows("embeddings.4", 0, 1000, 0)).all()
    assert (whole != rows("embeddings.3", 0, 1000, 1)).all()


@pytest.mark.parametrize(
    ("initializer", "settings", "expected"),
    [
        (table, {"embedding_init": "by_rows"}, stats.uniform(-0.05, 0.1)),
        (table, {"embedding_init": "by_width"}, stats.truncnorm(-2, 2, scale=0.1)),
        (table, {"embedding_init": "normal"}, stats.norm(scale=0.02)),
        (matrix(), {}, stats.uniform(-(0.012**0.5), 2 * 0.012**0.5)),
        (matrix(), {"dense_init": "fan_in_uniform"}, stats.uniform(-0.1, 0.2)),
        (matrix(), {"dense_init": "glorot_normal"}, stats.norm(scale=(2 / 500) ** 0.5)),
        (matrix("truncated_normal"), {}, stats.truncnorm(-2, 2, 0, 0.05)),
        (bias(25), {"dense_init": "fan_in_uniform"}, stats.uniform(-0.2, 0.4)),
        (uniform(1, 4), {}, stats.uniform(1, 3)),
    ],
)
def test_they_have_their_distribution(initializer, settings, expected):
    distribution = initializer((400, 100), Config(model=ModelConfig(**settings)))
    values = initial_rows("embeddings.0", (400, 100), 0, 400, distribution, 0)
    assert stats.kstest(values.ravel(), expected.cdf).pvalue > 0.01
