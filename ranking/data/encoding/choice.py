"""Settles, once, what the config leaves to the training data."""

from dataclasses import replace

import numpy as np

from ranking.core.config.settings import DenseTransform, FeaturesConfig
from ranking.core.errors import ConfigError
from ranking.core.features import per_feature
from ranking.data.encoding.encoding import Encoding
from ranking.data.encoding.vocabulary import Vocabulary
from ranking.data.formats.cells import TokenRule
from ranking.data.scan.profile import positions_where
from ranking.data.scan.statistics import Statistics

_ROWS_PER_TOKEN = 8  # a token then shares its row with another one time in eight, or less
_MIN_HASHED_ROWS = 1024
_LARGEST_LOG = 64
_MOST_IDS = 2**31 - 1


def automatic_transform(
    statistics: Statistics, encoded: bool, of_counts: DenseTransform = "log1p"
) -> DenseTransform:
    """A logarithm for counts, and nothing for values that have been logged or centred already."""
    lowest, is_small = statistics.dense_min, (statistics.dense_max <= _LARGEST_LOG).all()
    if ((lowest < 0) & (lowest != np.floor(lowest))).any():  # no count is a negative fraction
        return "none" if is_small else "signed_log"
    return "none" if encoded and is_small else of_counts


def has_free_ids(features: FeaturesConfig) -> bool:
    """Whether an id takes no memory, so that tokens need not collide before the shared table."""
    has_bag_tables = features.multi_hot_sizes and features.multi_hot_expansion == "mlperf"
    return bool(features.shared_table_rows) and not has_bag_tables


def sizes_for_ids(statistics: Statistics) -> tuple[int, ...]:
    sizes = tuple(max(1, largest + 1) for largest in statistics.token_max.tolist())
    if max(sizes) >= 2**31:
        raise ConfigError(
            f"the largest id is {max(sizes) - 1}, too large for a table. "
            "To hash the ids as tokens, add data.encoded=false."
        )
    return sizes


def choose_encoding(
    features: FeaturesConfig,
    statistics: Statistics,
    encoded: bool,
    vocabulary: Vocabulary | None = None,
    rule: TokenRule = "plain",
) -> Encoding:
    """Under an older `rule`, it is the encoding that version 1 chose."""
    if features.missing_as_unseen and not vocabulary:
        raise ConfigError(
            "features.missing_as_unseen needs a vocabulary, to tell which tokens are unseen. "
            "Add features.min_count=1 or more, or features.missing_as_unseen=false."
        )
    if features.vocab_sizes != "auto":
        vocab_sizes = per_feature(features.vocab_sizes, features.num_sparse)
    elif vocabulary:
        vocab_sizes = vocabulary.table_sizes[: features.num_sparse]
    elif encoded:
        vocab_sizes = sizes_for_ids(statistics)
    elif has_free_ids(features):
        vocab_sizes = (_MOST_IDS,) * features.num_sparse
    else:
        wanted = (max(_MIN_HASHED_ROWS, _ROWS_PER_TOKEN * n) for n in statistics.cardinalities())
        vocab_sizes = tuple(min(size, features.max_vocab_size) for size in wanted)

    transform = features.dense_transform
    if transform == "auto":
        transform = automatic_transform(statistics, encoded, features.count_transform)
    is_plain = rule == "plain"
    marked = tuple(range(features.num_dense)) if encoded else ()
    if encoded and is_plain:
        marked = positions_where(~statistics.has_lower_than_minus_one)
    encoding = Encoding(
        features.num_dense,
        transform,
        encoded,
        vocab_sizes,
        None,
        wrap_ids=features.wrap_ids and encoded,
        vocabulary=vocabulary,
        dense_as=features.dense_as,
        shared_rows=features.shared_table_rows,
        rule=rule,
        minus_one_is_missing=marked,
        bag_features=positions_where(statistics.bag_max > 1) if is_plain else None,
        known_buckets=vocabulary and vocabulary.of_buckets(features.num_sparse),
    )
    stored = encoding.stored_bag_sizes(statistics.bag_min, statistics.bag_max)
    encoding = replace(encoding, bag_sizes=stored)
    return with_expansion(encoding, features)


def with_expansion(encoding: Encoding, features: FeaturesConfig) -> Encoding:
    if features.multi_hot_sizes is None:
        return encoding
    stored, count = encoding.bag_sizes, encoding.num_sparse
    bag_sizes = per_feature(features.multi_hot_sizes, count)
    if bag_sizes == stored:
        return encoding
    if stored != (1,) * count:
        raise ConfigError(
            f"features.multi_hot_sizes is {list(bag_sizes)}, but the data has bags of "
            f"{list(stored) if stored else 'varying length'}. Only one-hot data is expanded; "
            "leave the key out to use the bags as they are."
        )
    return replace(encoding, bag_sizes=bag_sizes, expansion=features.multi_hot_expansion)
