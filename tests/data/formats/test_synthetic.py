import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from ranking.data.splits.synthetic import attainable_aucs
from tests.support.runs import job_of


@pytest.mark.parametrize("rate", [0.03, 0.25])
def test_rows_have_the_set_click_rate_missing_values_and_skewed_ids(rate):
    rows = job_of({"data.synthetic.click_rate": rate}).train.source.read(0, 50_000)
    assert rows.label.mean() == pytest.approx(rate, rel=0.06)
    assert np.isnan(rows.dense).mean() == pytest.approx(0.15, abs=0.01)
    ids = rows.tokens.reshape(-1, 26)[:, 0]
    assert (ids == -1).mean() == pytest.approx(0.15, abs=0.01)
    counts = np.sort(np.bincount(ids[ids >= 0]))[::-1]
    assert counts[:20].sum() > counts.sum() / 2
    assert np.count_nonzero(counts) > 3000


def test_any_row_of_any_number_can_be_made_alone():
    job = job_of({"data.max_rows": 10**12})
    far = job.train.take(np.arange(10**12 - 100, 10**12))
    alone = job.train.take(np.array([10**12 - 40]))
    for name, column in far.items():
        np.testing.assert_array_equal(column[60:61], alone[name])
    assert far["ids"].shape == (100, 214)
    assert not np.array_equal(job.eval.source.read(0, 9).tokens, job.train.source.read(0, 9).tokens)


def test_the_stated_bounds_are_those_of_the_labels():
    job = job_of({"data.max_eval_rows": 30_000})
    bounds = attainable_aucs(job.eval.source)
    rows, scores = job.eval.source.generate(0, 30_000)
    assert bounds["best_auc"] == pytest.approx(roc_auc_score(rows.label, scores[:, 0]))
    # The labels follow the hidden logits, so no better score exists.
    fit = LogisticRegression().fit(scores[:, :1], rows.label)
    assert (fit.coef_[0, 0], fit.intercept_[0]) == pytest.approx((1, 0), abs=0.05)
    dense = job.eval.take(np.arange(30_000))["dense"]
    dense_only = LogisticRegression().fit(dense, rows.label).decision_function(dense)
    reached = roc_auc_score(rows.label, dense_only)
    assert bounds["dense_only_auc"] == pytest.approx(reached, abs=0.003)
    assert bounds["best_auc"] > reached + 0.1


def test_model_gardens_rule():
    shape = {"features.num_dense": 3, "features.num_sparse": 30, "features.multi_hot_sizes": 1}
    job = job_of({"data.synthetic.labels": "garden", "features.vocab_sizes": 10, **shape})
    batch = job.train.take(np.arange(5000))
    assert 0 <= batch["dense"].min() < batch["dense"].max() < 1
    np.testing.assert_array_equal(batch["label"], batch["dense"].astype(float).mean(axis=1) >= 0.5)
    np.testing.assert_allclose(np.bincount(batch["ids"].ravel()), 15_000, rtol=0.05)


def test_synthetic_rows_can_be_down_sampled():
    settings = {"data.max_rows": 20_001, "features.num_sparse": 2}
    labels = job_of(settings).train.source.read(0, 20_001).label
    source = job_of(settings | {"data.negative_sample_rate": 0.25}).train.source
    kept = source.read(0, source.rows)
    assert kept.label.sum() == labels.sum()
    assert kept.weight.sum() == pytest.approx(20_001, abs=4)
