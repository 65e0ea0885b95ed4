"""The AUC of each group, in memory and through the sort on disk."""

import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ranking.core.errors import RankingError
from ranking.scoring import grouped_auc
from ranking.scoring.grouped_auc import GroupedAuc


def results(*columns, size=70):
    with closing(GroupedAuc()) as aucs:
        for first in range(0, len(columns[0]), size):
            aucs.add(*(column[first : first + size] for column in columns))
        return [np.concatenate(parts) for parts in zip(*aucs.results(), strict=True)]


@pytest.mark.parametrize("held_rows", [200, 10_000])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_scikit_learn_agrees_on_large_and_small_groups(monkeypatch, held_rows, is_sorted):
    monkeypatch.setattr(grouped_auc, "_HELD_ROWS", held_rows)
    monkeypatch.setattr(grouped_auc, "_LEAST_READ_ROWS", 4)
    random, rows = np.random.default_rng(0), 3000
    groups = (random.zipf(1.7, rows) % 60 - 2) * 2**57
    groups = np.sort(groups) if is_sorted else groups
    labels, weights = random.integers(0, 2, rows), random.choice([0, 0.25, 1, 7], rows)
    scores = np.round(random.normal(labels), 1)  # with many ties
    found, sums, aucs = results(groups, scores, labels, weights)
    assert found.tolist() == np.unique(groups[weights > 0]).tolist()
    assert 0 < np.isnan(aucs).sum() < len(aucs)
    for group, weight, auc in zip(found, sums, aucs, strict=True):
        own = (groups == group) & (weights > 0)
        assert weight == weights[own].sum()
        if len(set(labels[own])) == 1:
            assert np.isnan(auc)
        else:
            expected = roc_auc_score(labels[own], scores[own], sample_weight=weights[own])
            assert auc == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("groups", [1, 10**9])
def test_memory_follows_neither_the_rows_nor_the_groups(monkeypatch, groups):
    monkeypatch.setattr(grouped_auc, "_HELD_ROWS", 8192)
    random = np.random.default_rng(0)

    def peak(pieces):
        tracemalloc.start()
        with closing(GroupedAuc()) as aucs:
            for _ in range(pieces):
                scores, labels = random.random(4096), random.integers(0, 2, 4096)
                aucs.add(random.integers(0, groups, 4096), scores, labels, np.ones(4096))
            assert sum(weights.sum() for _, weights, _ in aucs.results()) == pieces * 4096
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)  # which loads the kernel
    assert peak(60) < 1.5 * peak(10)


def test_a_folder_that_cannot_be_written_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(grouped_auc, "_HELD_ROWS", 2)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with pytest.raises(RankingError, match=r"gone.*\nSet TMPDIR"):
        results(np.arange(3), *np.ones((3, 3)))
