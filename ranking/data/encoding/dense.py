"""Dense values as model input: transformed numbers, or ids in a small table for each feature."""

import numpy as np

from ranking.core.batch import Batch
from ranking.core.kernels.jit import kernel
from ranking.data.rows import MISSING

BUCKETS = 512  # enough for counts of up to 6 billion
_LOWEST = -3
_FLOAT_MAX = np.finfo(np.float32).max


def transform_dense(values: np.ndarray, transform: str) -> np.ndarray:
    """Finite for every input. Missing values count as 0, unless they are "kept"."""
    if transform == "kept":
        return np.asarray(np.clip(values, -_FLOAT_MAX, _FLOAT_MAX))
    lowest = np.float32(0) if transform == "log1p" else -_FLOAT_MAX
    values = _finite(values.ravel(), lowest).reshape(values.shape)
    if transform == "log1p":
        return np.log1p(values, out=values)
    if transform == "log_plus_3":
        return np.log(np.maximum(values + 3, 1))
    if transform == "signed_log":
        return np.copysign(np.log1p(np.abs(values)), values)
    return values


@kernel()
def _finite(values: np.ndarray, lowest: np.float32) -> np.ndarray:
    finite = np.empty_like(values)
    for index in range(len(values)):
        value = np.float32(0) if np.isnan(values[index]) else values[index]
        value = value if value > lowest else lowest
        finite[index] = value if value < _FLOAT_MAX else _FLOAT_MAX
    return finite


def without_minus_ones(values: np.ndarray, features: tuple[int, ...]) -> np.ndarray:
    """[N, D], with NaN for -1 in these features."""
    marks = np.full(values.shape[1], np.nan, np.float32)
    marks[list(features)] = -1
    return _without_marks(np.ascontiguousarray(values), marks)


@kernel()
def _without_marks(values: np.ndarray, marks: np.ndarray) -> np.ndarray:
    kept = np.empty_like(values)
    for row in range(len(values)):
        for feature in range(len(marks)):
            value = values[row, feature]
            kept[row, feature] = np.float32(np.nan) if value == marks[feature] else value
    return kept


def bucket_ids(values: np.ndarray) -> np.ndarray:
    """floor(ln(x)²) above 2 and x cut to a whole number below, plus 4. Id 0 is a missing value."""
    values = values.astype(np.float64)
    buckets = np.where(values > 2, np.log(np.maximum(values, 2)) ** 2, values)
    ids = np.clip(np.trunc(buckets) + 1 - _LOWEST, 1, BUCKETS - 1)
    return np.where(np.isnan(values), 0, ids).astype(np.int32)


def bucket_tokens(values: np.ndarray) -> np.ndarray:
    """For a vocabulary. FuxiCTR fills a gap with 0, so to it the bucket of 0 is missing too."""
    ids = bucket_ids(values).astype(np.int64)
    return np.where((ids == 0) | (ids == 1 - _LOWEST), MISSING, ids)


def with_buckets(batch: Batch, ids: np.ndarray) -> Batch:
    """Adds `ids` [B, D] to the end of each row, as bags of one."""
    if "lengths" not in batch:
        return batch | {"ids": np.hstack([batch["ids"], ids])}
    row_ends = np.repeat(batch["lengths"].sum(axis=1).cumsum(), ids.shape[1])
    return batch | {
        "ids": np.insert(batch["ids"], row_ends, ids.ravel()),
        "lengths": np.hstack([batch["lengths"], np.ones_like(ids)]),
    }
