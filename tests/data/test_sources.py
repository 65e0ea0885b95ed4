import numpy as np
import pytest

from tests.support import logs
from tests.support.runs import job_of


@pytest.mark.parametrize("rate", [0.5, 0.1, 0.003])
def test_down_sampling_keeps_all_clicks_and_weights_the_kept_others(tmp_path, rate):
    labels = np.random.default_rng(0).random(40_000) < np.linspace(-0.3, 0.3, 40_000)
    for part, numbers in enumerate(np.split(np.arange(40_000), [777])):
        logs.write_tsv(tmp_path / f"{part}", [[str(int(labels[n])), str(n)] for n in numbers])
    settings = {
        "data.format": "tsv",
        "data.train": tmp_path,
        "features.num_dense": 0,
        "features.num_sparse": 1,
        "data.negative_sample_rate": rate,
    }
    job = job_of(settings)
    batch = job.train.take(np.arange(job.order.rows))
    kept, clicked = batch["ids"][:, 0], batch["label"] == 1
    assert (np.diff(kept) > 0).all()
    np.testing.assert_array_equal(kept[clicked], np.flatnonzero(labels[:36_000]))
    assert abs((~clicked).sum() - rate * (~labels[:36_000]).sum()) < 1
    np.testing.assert_allclose(batch["weight"], np.where(clicked, 1, 1 / rate), rtol=1e-6)
    np.testing.assert_array_equal(job.train.source.read(50, 99).tokens, kept[50:99])
    assert job.eval.take(np.arange(4000))["weight"].tolist() == [1] * 4000
