"""Dense values as tokens, each feature with a small table of its own."""

import numpy as np

from ranking.core.batch import Batch

BUCKETS = 512  # enough for counts of up to 6 billion
_LOWEST = -3


def bucket_ids(values: np.ndarray) -> np.ndarray:
    """floor(ln(x)²) above 2 and x cut to a whole number below, plus 4. Id 0 is a missing value."""
    values = values.astype(np.float64)
    buckets = np.where(values > 2, np.log(np.maximum(values, 2)) ** 2, values)
    ids = np.clip(np.trunc(buckets) + 1 - _LOWEST, 1, BUCKETS - 1)
    return np.where(np.isnan(values), 0, ids).astype(np.int32)


def with_buckets(batch: Batch, ids: np.ndarray) -> Batch:
    """Adds `ids` [B, D] to the end of each row, as bags of one."""
    if "lengths" not in batch:
        return batch | {"ids": np.hstack([batch["ids"], ids])}
    row_ends = np.repeat(batch["lengths"].sum(axis=1).cumsum(), ids.shape[1])
    return batch | {
        "ids": np.insert(batch["ids"], row_ends, ids.ravel()),
        "lengths": np.hstack([batch["lengths"], np.ones_like(ids)]),
    }
