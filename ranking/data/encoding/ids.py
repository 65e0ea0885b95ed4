"""From tokens to table rows without a vocabulary: hashed, or kept as the ids that they are."""

import functools

import numpy as np

from ranking.core.batch import NO_ID
from ranking.core.kernels.hashing import below, draw
from ranking.core.kernels.jit import kernel
from ranking.data.rows import MISSING, RawRows

_TOKEN_KEY = 0x746F6B656E  # stored models depend on it
_IDS_AT_ONCE = 512


def table_rows(
    rows: RawRows,
    vocab_sizes: tuple[int, ...],
    bag_sizes: tuple[int, ...] | None,
    *,
    hashed: bool,
    wraps: bool,
) -> np.ndarray:
    """int32, one for each token. An id beyond its table becomes NO_ID, unless it `wraps`."""
    if rows.highest_ids is not None and not hashed and (rows.highest_ids < vocab_sizes).all():
        return rows.tokens
    tokens = rows.tokens.astype(np.int64, copy=False)
    if bag_sizes and len(tokens) == len(rows) * sum(bag_sizes) and not wraps:
        return _to_ids_by_place(tokens, *_places(vocab_sizes, bag_sizes), hashed)
    return _to_ids(tokens, rows.lengths, np.array(vocab_sizes, np.int64), hashed, wraps)


@functools.lru_cache(maxsize=8)
def _places(
    vocab_sizes: tuple[int, ...], bag_sizes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The feature and the table size of each id of a few rows."""
    one_row = np.repeat(np.arange(len(bag_sizes)), bag_sizes)
    features = np.tile(one_row, -(-_IDS_AT_ONCE // len(one_row)))
    return features, np.array(vocab_sizes, np.int64)[features]


@kernel()
def _to_ids_by_place(
    tokens: np.ndarray, features: np.ndarray, sizes: np.ndarray, hashed: bool
) -> np.ndarray:
    """As `_to_ids`, for bags of fixed sizes, in loops that vectorize."""
    ids = np.empty(len(tokens), np.int32)
    for start in range(0, len(tokens), len(features)):
        some, out = tokens[start : start + len(features)], ids[start:]
        if hashed:
            for at in range(len(some)):
                row = 1 + below(draw(_TOKEN_KEY + features[at], some[at]), sizes[at] - 1)
                out[at] = 0 if (some[at] == MISSING) | (sizes[at] == 1) else row
        else:
            for at in range(len(some)):
                row = some[at] if some[at] < sizes[at] else NO_ID
                out[at] = 0 if some[at] == MISSING else row
    return ids


@kernel()
def _to_ids(
    tokens: np.ndarray, lengths: np.ndarray, sizes: np.ndarray, hashed: bool, wraps: bool
) -> np.ndarray:
    """A missing token is id 0, which hashing leaves to it alone."""
    ids = np.empty(len(tokens), np.int32)
    position = np.uintp(0)
    for row in range(lengths.shape[0]):
        for feature in range(lengths.shape[1]):
            size = sizes[feature]
            for _ in range(lengths[row, feature]):
                token = tokens[position]
                if token == MISSING or (hashed and size == 1):
                    ids[position] = 0
                elif hashed:
                    ids[position] = 1 + below(draw(_TOKEN_KEY + feature, token), size - 1)
                else:
                    ids[position] = token if token < size else token % size if wraps else NO_ID
                position += np.uintp(1)
    return ids
