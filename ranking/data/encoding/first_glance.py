"""Spares most rows their `ValueProfile`, which takes longer than a small batch's prediction."""

import numpy as np

from ranking.core.features import feature_of_each
from ranking.data.encoding.encoding import Encoding
from ranking.data.rows import MISSING, RawRows
from ranking.data.scan.profile import ENOUGH, ENOUGH_COUNTS, JUDGED_ROWS, has_letter


def is_surely_same_kind(encoding: Encoding, rows: RawRows) -> bool:
    """True only where `check_first_rows` would find nothing, and no hex token be read anew.

    That is where each feature has tokens with letters, or whole values, as it had in training.
    """
    trained = encoding.origin.profile
    if trained is None or encoding.rule != "plain":
        return False
    # No feature can then have enough values to be judged by.
    is_little = len(rows) < ENOUGH_COUNTS and rows.lengths.max() * len(rows) < ENOUGH
    if is_little and not trained.are_hashes:
        return True
    rows = rows.slice(0, JUDGED_ROWS) if len(rows) > JUDGED_ROWS else rows
    counts = rows.dense[:, list(trained.count_features)]
    if (counts > np.floor(counts)).any():
        return False
    if encoding.encoded:
        return True
    are_present = rows.tokens != MISSING
    features, count = feature_of_each(rows.lengths)[are_present], encoding.num_sparse
    has_letters = np.bincount(features, has_letter(rows.tokens[are_present]), count) > 0
    if trained.are_hashes and has_letters.any():
        return False
    had_letters, had_none = np.zeros((2, count), np.bool_)
    had_letters[[*trained.hex_features, *trained.word_features]] = True
    had_none[list(trained.many_number_features)] = True
    differs = np.where(has_letters, had_none, had_letters)
    return not (differs & (np.bincount(features, minlength=count) >= ENOUGH)).any()
