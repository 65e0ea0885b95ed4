from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from ranking.core.auc import ScoreCounts
from ranking.core.metrics import Metrics

SPREADS = {
    "wide": lambda z: z - 1,
    "ties": lambda z: np.round(z),
    "all equal": lambda z: np.zeros_like(z),
    "tightly clustered": lambda z: -1.1 + z * 1e-6,
    "a cluster inside a spread": lambda z: np.where(np.arange(len(z)) % 2, z, 0.7 + z * 1e-6),
    "one heavy tie inside a spread": lambda z: np.where(np.arange(len(z)) % 2, z, 0.3),
}


def scored(rows, spread, click_bias=-1):
    random = np.random.default_rng(0)
    signal = random.normal(size=rows)
    labels = (random.random(rows) < expit(2 * signal + click_bias)).astype(np.float32)
    return SPREADS[spread](signal).astype(np.float32), labels, random.choice([0, 0.5, 1, 2], rows)


def result_of(workers):
    sent, barrier = [None] * len(workers), Barrier(len(workers), timeout=60)

    def result(rank):
        def gather(array):
            sent[rank] = array
            barrier.wait()
            gathered = np.vstack(sent)
            barrier.wait()
            return gathered

        return workers[rank].result(gather)

    with ThreadPoolExecutor(len(workers)) as threads:
        first, *others = threads.map(result, range(len(workers)))
    assert all(other == first for other in others)
    return first


@pytest.mark.parametrize("spread", SPREADS)
def test_metrics_merged_from_uneven_workers_equal_scikit_learns(spread):
    logits, labels, weights = scored(20_000, spread)
    workers = [Metrics() for _ in range(3)]
    for metrics, rows in zip(workers, np.split(np.arange(20_000), [0, 13_001]), strict=True):
        for batch in np.array_split(rows, 7):
            metrics.add(logits[batch], labels[batch], weights[batch])
    result = result_of(workers)

    probabilities = expit(logits.astype(float))
    loss, rate = (
        log_loss(labels, probabilities, sample_weight=weights),
        np.average(labels, 0, weights),
    )
    expected = {
        "rows": 20_000,
        "auc": roc_auc_score(labels, logits, sample_weight=weights),
        "log_loss": loss,
        "normalized_entropy": loss / log_loss(labels, [rate] * 20_000, sample_weight=weights),
        "calibration": np.average(probabilities, 0, weights) / rate,
    }
    assert result == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("spread", "click_bias", "sort_by_label"),
    [
        ("wide", -8, False),
        ("wide", -1, True),
        ("a cluster inside a spread", -1, False),
        ("one heavy tie inside a spread", -1, True),
    ],
)
@pytest.mark.slow
def test_auc_of_millions_of_scores_is_near_exact_in_bounded_memory(
    spread, click_bias, sort_by_label
):
    logits, labels, _ = scored(2_500_000, spread, click_bias)
    rows = np.argsort(labels, kind="stable") if sort_by_label else np.arange(len(labels))
    counts = ScoreCounts()
    for batch in np.array_split(rows, 40):
        counts.add(logits[batch], labels[batch], np.ones(len(batch)))
    assert len(counts.table()) <= 2**19 < len(np.unique(logits)) / 2
    assert counts.auc() == pytest.approx(roc_auc_score(labels, logits), abs=1e-6)


@pytest.mark.parametrize("ranks", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_workers_whose_scores_lie_apart_or_only_touch_are_merged(ranks):
    logits, labels, weights = scored(3000, "ties")
    shares, workers = np.split(np.argsort(logits), 3), [Metrics() for _ in ranks]
    for rank, rows in zip(ranks, shares, strict=True):
        workers[rank].add(logits[rows], labels[rows], weights[rows])
    expected = roc_auc_score(labels, logits, sample_weight=weights)
    assert result_of(workers)["auc"] == pytest.approx(expected, abs=1e-12)


def test_scores_that_differ_only_in_their_last_bits_are_told_apart():
    random = np.random.default_rng(0)
    ranks = random.integers(0, 300, 5000)
    labels = (random.random(5000) < ranks / 300).astype(float)
    for scores in (1 + ranks * 2.0**-52, (ranks - 300) * 2.0**-52 - 1, (ranks - 150) * 5e-324):
        counts = ScoreCounts()
        counts.add(np.where((scores == 0) & (labels > 0), -0.0, scores), labels, np.ones(5000))
        assert counts.auc() == pytest.approx(roc_auc_score(labels, ranks), abs=1e-12)


def test_one_class_has_a_loss_but_no_auc():
    metrics = Metrics()
    metrics.add(np.array([0.0, 1000.0]), np.zeros(2), np.ones(2))
    assert metrics.result() == {
        "rows": 2,
        "auc": None,
        "log_loss": pytest.approx((np.log(2) + 1000) / 2),
        "normalized_entropy": None,
        "calibration": None,
    }
