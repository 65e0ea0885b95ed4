"""Notices ids that are numbered across all columns, as in BARS's Criteo_x1 and Frappe."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ranking.core.config.settings import FeaturesConfig
from ranking.data.encoding.vocabulary import first_id
from ranking.data.rows import Source
from ranking.data.scan.statistics import Statistics

_SAMPLED_ROWS = 4096


def for_numbering(
    features: FeaturesConfig, statistics: Statistics, source: Source
) -> FeaturesConfig:
    """Asks for a vocabulary of every id, where a table up to the largest would hold the others'."""
    if features.vocab_sizes != "auto" or features.min_count:
        return features
    distinct, table_rows = (
        sum(statistics.cardinalities()),
        (statistics.token_max + 1).sum(dtype=float),
    )
    if 2 * (distinct + first_id(features.missing_as_unseen) * features.num_sparse) > table_rows:
        return features
    sample = source.read(0, min(source.rows, _SAMPLED_ROWS)).tokens_by_feature()
    ids = sorted((np.unique(own) for own in sample if len(own)), key=lambda own: own[0])
    are_distinct = len(ids) > 1 and len(np.unique(np.concatenate(ids))) == sum(map(len, ids))
    # In large tables of their own, the few ids of a sample are distinct by chance.
    are_in_turn = all(one[-1] < other[0] for one, other in pairwise(ids))
    fill_one_range = 2 * distinct > statistics.token_max.max()
    is_across = are_distinct and (are_in_turn or fill_one_range)
    return replace(features, min_count=1) if is_across else features
