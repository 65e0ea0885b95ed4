"""The training and evaluation rows of `data=synthetic`, and how well they can be predicted."""

import math
from dataclasses import replace
from functools import reduce
from itertools import cycle, islice

from ranking.core.auc import ScoreCounts
from ranking.core.config.settings import DataConfig, FeaturesConfig
from ranking.core.features import MLPERF_BAG_SIZES, MLPERF_VOCAB_SIZES, per_feature
from ranking.data.encoding.choice import choose_encoding
from ranking.data.encoding.token_counts import build_vocabulary
from ranking.data.formats.cells import TokenRule
from ranking.data.formats.synthetic import SyntheticRows
from ranking.data.loading.split import Split
from ranking.data.scan.scan import cache_location
from ranking.data.scan.statistics import Statistics

_DEFAULT_ROWS = 200_000
_MOST_EVAL_ROWS = 1_000_000
_MOST_TABLE_ROWS = 20_000


def synthetic_splits(
    data: DataConfig, features: FeaturesConfig, rule: TokenRule = "plain"
) -> tuple[Split, Split | None, Split | None]:
    """The training, evaluation and test rows."""
    count = features.num_sparse
    if features.vocab_sizes == "auto":
        cap = min(_MOST_TABLE_ROWS, features.max_vocab_size)
        sizes = tuple(min(size, cap) for size in islice(cycle(MLPERF_VOCAB_SIZES), count))
    else:
        sizes = per_feature(features.vocab_sizes, count)
    are_counts = data.synthetic.labels == "hidden_model"
    transform = features.dense_transform
    automatic = features.count_transform if are_counts else "none"
    features = replace(
        features,
        vocab_sizes=features.vocab_sizes if features.min_count else sizes,
        multi_hot_sizes=features.multi_hot_sizes or tuple(islice(cycle(MLPERF_BAG_SIZES), count)),
        dense_transform=automatic if transform == "auto" else transform,
    )
    rows = data.max_rows or _DEFAULT_ROWS
    train = SyntheticRows(rows, "train", features.num_dense, sizes, data.synthetic).calibrated()
    statistics, vocabulary = Statistics.of(train.read(0, 1)), None
    if features.min_count:
        statistics = reduce(
            Statistics.then, (Statistics.of(train.read(*b)) for b in train.blocks())
        )
        cache = cache_location(data.cache_dir)
        vocabulary = build_vocabulary(train, statistics, features, cache)
    encoding = choose_encoding(features, statistics, encoded=True, vocabulary=vocabulary, rule=rule)

    def held_out(name: str, fraction: float, count: int | None = None) -> Split | None:
        count = count or min(math.ceil(rows * fraction), _MOST_EVAL_ROWS)
        return Split(replace(train, rows=count, split=name), encoding) if count else None

    # A recipe's cap on real evaluation rows can be far more than is worth making.
    limit = data.eval_rows or max(rows, _MOST_EVAL_ROWS)
    eval_rows = min(data.max_eval_rows, limit) if data.max_eval_rows else data.eval_rows
    return (
        Split(train, encoding),
        held_out("eval", data.eval_fraction, eval_rows),
        held_out("test", data.test_fraction),
    )


def attainable_aucs(rows: SyntheticRows) -> dict[str, float | None]:
    """What the generator's own scores reach on these rows: in full, and from dense features."""
    best, dense_only = ScoreCounts(), ScoreCounts()
    for start, stop in rows.blocks():
        block, scores = rows.generate(start, stop)
        best.add(scores[:, 0], block.label, block.weight)
        dense_only.add(scores[:, 1], block.label, block.weight)
    return {"best_auc": best.auc(), "dense_only_auc": dense_only.auc()}
