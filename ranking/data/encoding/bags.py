"""Multi-hot expansion: each id becomes a bag of itself and of others that a hash draws."""

import numpy as np

from ranking.core.batch import NO_ID
from ranking.core.features import offsets_of
from ranking.core.kernels.hashing import below, draw
from ranking.core.kernels.jit import kernel

_BAG_KEY, _ROW_KEY = 0x626167, 0x726F77  # stored models depend on these


def expand_bags(
    ids: np.ndarray,
    row_numbers: np.ndarray,
    vocab_sizes: tuple[int, ...],
    bag_sizes: tuple[int, ...],
    per_row: bool,
) -> np.ndarray:
    """[N, F] -> [N, I]. The draws follow from the row's number if `per_row`, else from the id."""
    # One array type each, so one compilation.
    ids, rows = (np.require(each, requirements=["C", "W"]) for each in (ids, row_numbers))
    return _expand(ids, np.array(vocab_sizes, np.int64), offsets_of(bag_sizes), per_row, rows)


def redrawn_bags(
    bags: np.ndarray,
    chosen: np.ndarray,
    row_numbers: np.ndarray,
    vocab_sizes: tuple[int, ...],
    bag_sizes: tuple[int, ...],
) -> np.ndarray:
    """[N, I] -> [N, I]. The `chosen` rows, bool [N], keep only the first id of each bag."""
    if not chosen.any():
        return bags
    ids = bags[:, offsets_of(bag_sizes)[:-1]]
    drawn = expand_bags(ids, row_numbers, vocab_sizes, bag_sizes, per_row=True)
    drawn[~chosen] = bags[~chosen]
    return drawn


@kernel()
def _expand(
    ids: np.ndarray, sizes: np.ndarray, bag_offsets: np.ndarray, per_row: bool, rows: np.ndarray
) -> np.ndarray:
    """Each id, then others that are uniform over its table."""
    width = bag_offsets[-1]
    bags = np.empty((len(ids), width), np.int32)
    # Spelled out for each id of a row, so that the draws are one loop, which vectorizes.
    features, places, bounds = np.empty((3, width), np.int64)
    for feature in range(len(sizes)):
        for at in range(bag_offsets[feature], bag_offsets[feature + 1]):
            features[at], places[at] = feature, at - bag_offsets[feature]
            bounds[at] = sizes[feature]
    bag_keys, keys = np.empty(len(sizes), np.uint64), np.empty(width, np.uint64)
    for row in range(len(ids)):
        for feature in range(len(sizes)):
            stream, counter = (
                (_ROW_KEY, rows[row]) if per_row else (_BAG_KEY, np.int64(ids[row, feature]))
            )
            bag_keys[feature] = draw(stream + feature, counter)
        for at in range(width):
            keys[at] = bag_keys[np.uintp(features[at])]
        for at in range(width):
            bags[row, at] = below(draw(keys[at], places[at]), bounds[at])
        for feature in range(len(sizes)):
            bags[row, np.uintp(bag_offsets[feature])] = ids[row, feature]
            if ids[row, feature] == NO_ID:
                for at in range(bag_offsets[feature], bag_offsets[feature + 1]):
                    bags[row, at] = NO_ID
    return bags
