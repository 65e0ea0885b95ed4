"""A reader's `encoding_from`: encodes files as those of a data set, a run or a prepared folder."""

from dataclasses import dataclass, field, fields, replace
from os import PathLike
from typing import Any
from weakref import WeakKeyDictionary

from ray.data import Dataset

from ranking.core.checkpoint.files import Checkpoint
from ranking.core.config.settings import DataConfig, FeaturesConfig
from ranking.core.errors import ConfigError
from ranking.core.system.storage import Location
from ranking.data.encoding.encoding import Encoding
from ranking.data.encoding.seen_ids import SeenIds
from ranking.data.loading.split import Split
from ranking.data.prepared.manifest import Manifest
from ranking.data.prepared.reading import Shard, refuse_differences, scan_of_shards
from ranking.data.scan.scan import cache_location
from ranking.data.splits.raw_files import RawFiles
from ranking.data.splits.splits import split_of
from ranking.data.splits.stored_run import encoding_of

# Not in a data set's context, which would take the vocabulary along to every task.
_OF_DATASET: "WeakKeyDictionary[Dataset, KnownEncoding]" = WeakKeyDictionary()


@dataclass(frozen=True)
class KnownEncoding:
    encoding: Encoding
    # The arguments that gave it, where a reader made it. They may be repeated.
    features: FeaturesConfig = field(default_factory=FeaturesConfig)
    weights: Checkpoint | None = None

    @staticmethod
    def of(source: Any) -> "KnownEncoding":
        if isinstance(source, str | PathLike):
            folder = Location.of(source)
            if manifest := Manifest.find(folder):
                return KnownEncoding(manifest.read_encoding())
            if folder.is_folder():
                weights = Checkpoint.of_run(folder, "encoding_from")
                return KnownEncoding(encoding_of(weights), weights=weights)
        elif isinstance(source, Dataset) and source in _OF_DATASET:
            return _OF_DATASET[source]
        raise ConfigError(
            "encoding_from must be the folder of a run or of prepared data, or the data set that "
            "read_tsv or read_parquet returned for the raw training files, before any other step."
        )

    def remember_for(self, dataset: Dataset) -> None:
        _OF_DATASET[dataset] = self

    def open(
        self, files: list[Location], shards: list[Shard], data: DataConfig, features: FeaturesConfig
    ) -> Split:
        """As `train` opens evaluation files."""
        self._refuse_changes(data, features)
        encoding = self.encoding
        if shards:
            manifest = shards[0].manifest
            refuse_differences(manifest.differences_from(encoding), manifest, "encoding_from")
            scan = scan_of_shards(shards, cache_location(data.cache_dir), data.max_rows)
            return split_of(scan, manifest.reading(encoding), data.max_rows)
        counts = FeaturesConfig(
            num_dense=encoding.num_dense,
            num_sparse=encoding.num_sparse,
            multi_hot_sizes=encoding.bag_sizes if encoding.expansion else None,
        )
        raw = RawFiles(data, counts, lambda text: None)
        scan = raw.scan_held_out(
            files, data.max_rows, encoding, self._seen_ids(), are_keys_for_them=True
        )
        return split_of(scan, encoding, data.max_rows)

    def _refuse_changes(self, data: DataConfig, features: FeaturesConfig) -> None:
        encoding = self.encoding
        known = replace(self.features, num_dense=encoding.num_dense, num_sparse=encoding.num_sparse)
        keys = [item.name for item in fields(features) if item.compare]
        changed = [
            key
            for key in keys
            if features.is_set(key) and getattr(features, key) != getattr(known, key)
        ]
        if data.encoded not in ("auto", encoding.encoded):
            changed.append("encoded")
        if changed:
            raise ConfigError(f"{changed[0]} is settled by encoding_from. Leave it out.")

    def _seen_ids(self) -> SeenIds:
        if self.weights:
            return SeenIds.in_checkpoint(self.encoding, self.weights)
        return SeenIds(self.encoding, lambda feature: None)
