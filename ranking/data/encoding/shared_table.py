"""One table for all features: each feature's ids are hashed, with a key of its own, to its rows."""

import numpy as np

from ranking.core.batch import NO_ID, Batch
from ranking.core.features import feature_of_each
from ranking.core.kernels.hashing import below, draw
from ranking.core.kernels.jit import kernel

_SHARED_KEY = 0x736861726564  # stored models depend on it


def in_shared_table(batch: Batch, bag_sizes: tuple[int, ...] | None, rows: int) -> Batch:
    """A missing token's id is hashed like any other, so each feature has its own row for it."""
    ids = np.require(batch["ids"], np.int32, ["C", "W"])  # one array type, so one compilation
    features = feature_of_each(batch["lengths"] if bag_sizes is None else np.array([bag_sizes]))
    by_row = ids[None] if bag_sizes is None else ids
    return batch | {"ids": _rows_of(by_row, features, rows).reshape(ids.shape)}


@kernel()
def _rows_of(ids: np.ndarray, features: np.ndarray, rows: int) -> np.ndarray:
    """[N, I], [I] -> [N, I]."""
    shared = np.empty_like(ids)
    for row in range(len(ids)):
        for at in range(len(features)):
            hashed = below(draw(_SHARED_KEY + features[at], np.int64(ids[row, at])), rows)
            shared[row, at] = NO_ID if ids[row, at] == NO_ID else hashed
    return shared
