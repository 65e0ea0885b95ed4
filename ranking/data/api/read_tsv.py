"""Click logs as Ray data sets, for people who bring their own model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
from ray.data import Dataset

from ranking.core.config.checks import check_features
from ranking.core.config.settings import DataConfig, DenseTransform, FeaturesConfig
from ranking.core.config.typed import build
from ranking.core.errors import ConfigError
from ranking.data.encoding.choice import choose_encoding
from ranking.data.loading.arrow import BAG_SIZES, to_table
from ranking.data.loading.ray_tasks import read_blocks
from ranking.data.loading.split import Split
from ranking.data.prepared.reading import find_input
from ranking.data.scan.paths import PathsLike
from ranking.data.scan.scan import cache_location, scan_files
from ranking.data.splits.raw_files import read_settings
from ranking.data.tasks import cut
from ranking.ray_runtime.private_ray import ensure_ray

# Not from the scan, so that separate calls for training and evaluation files agree.
_HASHED_ROWS = 100_000
_BLOCK_ROWS = 65_536


def read_tsv(
    paths: PathsLike,
    *,
    num_dense: int = 13,
    num_sparse: int = 26,
    vocab_sizes: int | Sequence[int] | None = None,
    multi_hot_sizes: int | Sequence[int] | None = None,
    dense_transform: DenseTransform | Literal["auto"] = "auto",
    encoded: bool | Literal["auto"] = "auto",
    label_column: int | str | None = None,
    weight_column: int | str | None = None,
    on_bad_rows: Literal["fail", "skip"] = "fail",
    max_rows: int | None = None,
    cache_dir: str | None = None,
) -> Dataset:
    """Model-ready rows, in file order: `label`, `weight`, `dense` [D] and `ids` [ids a row].

    The arguments mean what the config keys of the same names do, except that without
    `vocab_sizes` raw tokens are hashed into 100,000 rows for each feature, and encoded ids stay
    as they are. A missing token or id becomes 0. The files are checked before this returns.
    If Ray is not running, a private one is started.
    """
    features = FeaturesConfig(
        num_dense=num_dense, num_sparse=num_sparse, dense_transform=dense_transform
    )
    sizes = {
        "vocab_sizes": "auto" if vocab_sizes is None else vocab_sizes,
        "multi_hot_sizes": multi_hot_sizes,
    }
    features = build(FeaturesConfig, vars(features) | sizes)
    check_features(features)
    data = DataConfig(
        format="tsv",
        encoded=encoded,
        label_column=label_column,
        weight_column=weight_column,
        on_bad_rows=on_bad_rows,
        max_rows=max_rows,
        cache_dir=cache_dir,
    )
    data = build(DataConfig, data)
    split = _open(paths, data, features)
    rows = range(split.source.rows)
    blocks = cut(rows, _BLOCK_ROWS)
    ensure_ray()
    dataset = read_blocks(partial(_read_rows, split), [(block, len(block)) for block in blocks])
    # The tables say so too, but `map_batches` drops their metadata and keeps the context.
    dataset.context.set_config(BAG_SIZES, split.encoding.bag_sizes)
    return dataset


def _open(paths: PathsLike, data: DataConfig, features: FeaturesConfig) -> Split:
    files, shards = find_input(paths, "paths", ["eval", "train"])
    settings, cache = read_settings(data, features), cache_location(data.cache_dir)
    scan = scan_files(files, settings, cache, data.max_rows)
    if features.vocab_sizes == "auto" and not scan.detected.encoded:
        features = replace(features, vocab_sizes=_HASHED_ROWS)
    encoding = choose_encoding(features, scan.statistics, scan.detected.encoded)
    if shards:
        root, done = shards[0].manifest.root, shards[0].manifest.encoding["dense_transform"]
        if done != "none" and features.dense_transform not in ("auto", "none", done):
            raise ConfigError(f"dense_transform: {root} was prepared with {done}. Leave it out.")
        left = encoding.dense_transform if done == "none" else "none"
        encoding = replace(encoding, dense_transform=left, minus_one_is_missing=())
    return Split(scan.source(), encoding)


def _read_rows(split: Split, rows: range) -> pa.Table:
    batch = split.take(np.arange(rows.start, rows.stop))
    del batch["row"]
    return to_table(batch, split.encoding.bag_sizes)
