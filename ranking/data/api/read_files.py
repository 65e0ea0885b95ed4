"""The route of `read_tsv` and `read_parquet`: from files and arguments to encoded rows."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from ray.data import Dataset

from ranking.core.config.settings import DataConfig, FeaturesConfig
from ranking.core.errors import ConfigError
from ranking.core.system.storage import Location
from ranking.data.api.arguments import checked, features_of, group_of
from ranking.data.api.known_encoding import KnownEncoding
from ranking.data.api.model_rows import model_rows
from ranking.data.encoding.choice import choose_encoding, has_free_ids
from ranking.data.encoding.origin import Origin
from ranking.data.encoding.token_counts import build_vocabulary
from ranking.data.loading.split import Split
from ranking.data.prepared.manifest import Manifest
from ranking.data.prepared.reading import Input, Shard, stored_encoding
from ranking.data.scan.paths import PathsLike, in_natural_order
from ranking.data.scan.scan import cache_location, scan_files
from ranking.data.splits.file_columns import with_file_columns
from ranking.data.splits.raw_files import read_settings

# Not from the scan, so that separate calls for training and evaluation files agree.
_HASHED_ROWS = 100_000


def read_files(format: str, arguments: Mapping[str, Any]) -> Dataset:
    data, features = group_of(DataConfig, arguments), features_of(arguments)
    files, shards = _all_files(arguments["paths"], data.cache_dir)
    data = replace(data, format=format, train=tuple(map(str, files)))
    if arguments["encoding_from"] is not None:
        known = KnownEncoding.of(arguments["encoding_from"])
        return model_rows(known.open(files, shards, data, features), data.cache_dir)
    if shards:
        split = _open_prepared(files, shards[0].manifest, data, features)
        return model_rows(split, data.cache_dir)
    split = _open(files, data, features)
    dataset = model_rows(split, data.cache_dir)
    KnownEncoding(split.encoding, features).remember_for(dataset)
    return dataset


def _all_files(paths: PathsLike, cache_dir: str | None) -> tuple[list[Location], list[Shard]]:
    """Whichever split their names suggest: a reader holds nothing out."""
    given = Input.find(paths, "paths", cache_dir)
    _, shards = given.standing_for(["eval", "train", "test"])
    of_paths = (chain.from_iterable(path.by_split.values()) for path in given.paths)
    return [file for files in of_paths for file in in_natural_order(files)], shards


def _open(files: list[Location], data: DataConfig, features: FeaturesConfig) -> Split:
    data, features = with_file_columns(*checked(data, features), files)
    cache = cache_location(data.cache_dir)
    scan = scan_files(files, read_settings(data, features), cache, data.max_rows)
    source, encoded, vocabulary = scan.source(), scan.detected.encoded, None
    if features.min_count:
        vocabulary = build_vocabulary(source, scan.statistics, features, cache)
    elif features.vocab_sizes == "auto" and not (encoded or has_free_ids(features)):
        features = replace(features, vocab_sizes=min(_HASHED_ROWS, features.max_vocab_size))
    encoding = choose_encoding(features, scan.statistics, encoded, vocabulary)
    return Split(source, replace(encoding, origin=Origin.of(scan)))


def _open_prepared(
    files: list[Location], manifest: Manifest, data: DataConfig, features: FeaturesConfig
) -> Split:
    """The shards' ids stay as they are, and their dense values are transformed only once."""
    # This refuses other counts, another vocabulary, and buckets of values that are not counts.
    stored = stored_encoding(
        manifest,
        replace(features, vocab_sizes="auto", dense_transform="auto", multi_hot_sizes=None),
    )
    done, columns = manifest.encoding["dense_transform"], manifest.read_settings().columns
    if done != "none" and features.dense_transform not in ("auto", "none", done):
        raise ConfigError(
            f"dense_transform: {manifest.root} was prepared with {done}. Leave it out."
        )
    known_buckets = None if features.dense_as == "numbers" else stored.known_buckets
    if known_buckets and data.dense_columns is not None:
        raise ConfigError(
            f"dense_columns: {manifest.root} has counted the buckets of all its dense columns, "
            "in their order. Leave it out."
        )
    if data.dense_columns is None and data.sparse_columns is None:
        features = replace(features, num_dense=columns.num_dense, num_sparse=columns.num_sparse)
    if data.weight_column is None:
        data = replace(data, weight_column=columns.weight)
    if data.encoded == "auto":
        data = replace(data, encoded=True)
    features = replace(features, min_count=None, missing_as_unseen=False, wrap_ids=False)
    split = _open(files, data, replace(features, shared_table_rows=stored.shared_rows))
    left = split.encoding.dense_transform if done == "none" else "none"
    encoding = replace(
        split.encoding, dense_transform=left, minus_one_is_missing=(), known_buckets=known_buckets
    )
    return Split(split.source, encoding)
