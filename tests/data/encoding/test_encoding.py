from collections import Counter

import numpy as np
import pytest

from ranking.core.features import MLPERF_BAG_SIZES, offsets_of
from ranking.data.encoding import token_counts
from ranking.data.encoding.dense import transform_dense
from tests.support import logs
from tests.support.runs import job_of

NARROW_ROWS = logs.raw_rows(1500, num_dense=2, num_sparse=3)


def narrow_log(tmp_path, settings):
    data = {"data.format": "tsv", "data.train": logs.write_tsv(tmp_path / "raw.tsv", NARROW_ROWS)}
    return data | {"features.num_dense": 2, "features.num_sparse": 3} | settings


def encoded(tmp_path, rows, settings=None):
    data = {"data.format": "tsv", "data.train": logs.write_tsv(tmp_path / "a.tsv", rows)}
    job = job_of(data | {"data.eval_fraction": 0} | (settings or {}))
    return job.train.take(np.arange(job.order.rows)), job


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        ("log1p", np.log([1, 1, 1, 1, 8, 2**31 + 1])),
        ("log_plus_3", np.log([3, 1, 2, 3, 10, 2**31 + 3])),
        ("signed_log", np.log([1, 1 / 4, 1 / 2, 1, 8, 2**31 + 1])),
        ("none", [0, -3, -1, 0, 7, 2**31]),
    ],
)
def test_dense_transforms_follow_their_formula_and_are_always_finite(transform, expected):
    values = np.array([np.nan, -3, -1, 0, 7, 2**31], np.float32)
    np.testing.assert_allclose(transform_dense(values, transform), expected, rtol=1e-6)
    extremes = np.array([np.inf, -np.inf, 3.4e38, -3.4e38, -2.999, 1e-45], np.float32)
    result = transform_dense(extremes, transform)
    assert np.isfinite(result).all()
    assert result.dtype == np.float32


@pytest.mark.parametrize("size", [1, 2, 1000, 2**31 - 1])
def test_hashed_ids_are_in_range_and_only_missing_is_zero(tmp_path, size):
    tokens = ["ffffffff", "00000000", "80000000", "1234e567", "not hex", ""]
    rows = [["0", *["1"] * 13, *[token] * 26] for token in tokens]
    ids = encoded(tmp_path, rows, {"features.vocab_sizes": size})[0]["ids"]
    assert ids.dtype == np.int32
    assert ids.max() < size
    assert ids[:5].min() >= min(1, size - 1)
    assert not ids[5].any()


def test_tables_follow_the_number_of_tokens_up_to_the_cap(tmp_path):
    rows = [["0", f"{n % 5:08x}", f"{n % 2000:08x}", f"{n:08x}"] for n in range(30_000)]
    shape = {"features.num_dense": 0, "features.num_sparse": 3, "features.max_vocab_size": 99_999}
    batch, job = encoded(tmp_path, rows, shape)
    assert job.features.vocab_sizes == (1024, pytest.approx(16_000, rel=0.05), 99_999)
    assert len(np.unique(batch["ids"][:, 1])) > 1850


def test_encoded_ids_are_kept_and_size_their_tables(tmp_path):
    rows = logs.encoded_rows(50)
    rows[7][14] = "16777217"  # which float32 cannot hold
    batch, job = encoded(tmp_path, rows)
    ids = np.maximum(logs.parse_rows(rows, encoded=True)[2], 0)
    np.testing.assert_array_equal(batch["ids"], ids)
    assert job.features.vocab_sizes == tuple(ids.max(axis=0) + 1)
    assert job.train.encoding.dense_transform == "none"


@pytest.mark.parametrize("expansion", ["hash", "random"])
def test_a_bag_is_the_real_id_and_then_others_uniform_over_the_table(tmp_path, expansion):
    rows, sizes = logs.raw_rows(2000), {"features.vocab_sizes": 50}
    one_hot = encoded(tmp_path, rows, sizes)[0]["ids"]
    sizes["features.multi_hot_sizes"] = MLPERF_BAG_SIZES
    bags = encoded(tmp_path, rows, sizes | {"features.multi_hot_expansion": expansion})[0]["ids"]
    starts = offsets_of(MLPERF_BAG_SIZES)
    np.testing.assert_array_equal(bags[:, starts[:-1]], one_hot)
    widest = np.unique(bags[:, starts[20] : starts[21]], axis=0)
    assert len(widest) == (len(np.unique(one_hot[:, 20])) if expansion == "hash" else 2000)
    counts = np.bincount(widest[:, 1:].ravel())
    assert len(counts) == 50
    assert counts.min() > 0.6 * counts.mean()


def test_weights_from_a_column_and_from_classes_multiply(tmp_path):
    rows = [[row[0], str(n / 2), *row[1:]] for n, row in enumerate(logs.raw_rows(30))]
    batch, _ = encoded(tmp_path, rows, {"data.weight_column": 1, "data.class_weights": [0.5, 3]})
    expected = [n / 2 * (3 if row[0] == "1" else 0.5) for n, row in enumerate(rows)]
    np.testing.assert_array_equal(batch["weight"], expected)


@pytest.mark.parametrize("cap", [1000, 7])
def test_the_vocabulary_is_of_frequent_training_tokens(tmp_path, monkeypatch, cap):
    monkeypatch.setattr(token_counts, "_BLOCK_TOKENS", 500)
    monkeypatch.setattr(token_counts, "_PARTITION_TOKENS", 100)
    settings = {"features.min_count": 3, "features.max_vocab_size": cap, "data.eval_rows": 500}
    job = job_of(narrow_log(tmp_path, settings | {"data.cache_dir": tmp_path / "cache"}))
    ids = np.vstack([job.train.take(np.arange(1000))["ids"], job.eval.take(np.arange(500))["ids"]])
    for feature in range(3):
        cells = [row[3 + feature] for row in NARROW_ROWS]
        ranked = sorted(Counter(filter(None, cells[:1000])).items(), key=lambda c: (-c[1], c[0]))
        kept = sorted([token for token, count in ranked if count >= 3][: cap - 2])
        expected = [2 + kept.index(cell) if cell in kept else int(bool(cell)) for cell in cells]
        assert ids[:, feature].tolist() == expected
        assert job.features.vocab_sizes[feature] == 2 + len(kept)
    assert not list(tmp_path.glob("cache/counts-*"))


def test_mlperfs_bags_come_from_numpys_legacy_generator(tmp_path, monkeypatch):
    monkeypatch.setattr("ranking.data.encoding.mlperf_bags._DRAWS_AT_ONCE", 101)
    tables, sizes = [300, 50, 70_000], [3, 1, 5]
    settings = narrow_log(tmp_path, {"features.vocab_sizes": tables})
    ids = job_of(settings).train.take(np.arange(999))["ids"]
    settings |= {"features.multi_hot_sizes": sizes, "features.multi_hot_expansion": "mlperf"}
    np.random.seed(0)
    first, third = np.random.randint(0, 300, (300, 2)), np.random.randint(0, 70_000, (70_000, 4))
    expected = np.column_stack([ids[:, 0], first[ids[:, 0]], ids[:, 1:], third[ids[:, 2]]])
    np.testing.assert_array_equal(job_of(settings).train.take(np.arange(999))["ids"], expected)
