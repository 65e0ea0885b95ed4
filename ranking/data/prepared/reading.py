"""Finds prepared shards behind a path, and opens them with the scan that they carry."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike

from ranking.core.config.settings import FeaturesConfig
from ranking.core.errors import ConfigError, DataError
from ranking.core.features import per_feature
from ranking.core.system.storage import Location
from ranking.data.encoding.choice import with_expansion
from ranking.data.encoding.differences import Change, encoding_differences
from ranking.data.encoding.encoding import Encoding
from ranking.data.formats.detection import open_reader
from ranking.data.prepared.manifest import Manifest
from ranking.data.scan.file_index import FileIndex, IndexedFile
from ranking.data.scan.paths import PathsLike, find_files
from ranking.data.scan.scan import Scan, scan_files
from ranking.data.scan.snapshot import FileSnapshot


@dataclass(frozen=True)
class Shard:
    manifest: Manifest
    split: str
    number: int

    @property
    def file(self) -> Location:
        return self.manifest.shard(self.split, self.number)

    def open(self, cache: Location) -> IndexedFile:
        manifest, entry = self.manifest, self.manifest.scan_of(self.split, self.number)
        remedy = "Copy the folder again, or repeat the prepare command to mend it."
        size = self.file.info().size
        expected = (manifest.shard_bytes or {})[self.split][self.number]
        if size != expected:
            found = "is missing" if size is None else f"has {size:,} bytes of {expected:,}"
            raise DataError(f"{self.file} {found}.\n{remedy}")
        index = FileIndex.read(entry) if entry.exists() else None
        if index is None:
            raise DataError(f"{entry} is missing or damaged.\n{remedy}")
        if not len(index.checksums):  # version 1 stored none, so it is scanned once
            (scanned,) = scan_files([self.file], manifest.read_settings(), cache).files
            if scanned.index.statistics.digest != index.statistics.digest:
                raise DataError(f"{self.file} has changed since it was prepared.\n{remedy}")
            return scanned
        # Shards can be read in place, so the reader needs no sidecar.
        return IndexedFile(
            self.file, open_reader(self.file, manifest.read_settings(), entry), index
        )


def find_input(
    paths: PathsLike, key: str, splits: Sequence[str]
) -> tuple[list[Location], list[Shard]]:
    """The files, and the same as shards if they are prepared ones.

    A prepared folder as a whole stands for those of `splits` that it has, or else for `train`.
    """
    files: list[Location] = []
    shards: list[Shard] = []
    for path in [paths] if isinstance(paths, str | PathLike) else paths:
        found = _whole_splits(Location.of(path), splits)
        named = [shard.file for shard in found] or find_files(path, key)
        found = found or _among(named)
        if len(found) < len(named):  # a prepared folder inside the raw data's own
            prepared = {shard.file for shard in found}
            named, found = [file for file in named if file not in prepared], []
        files, shards = files + named, shards + found
    if not files:
        raise ConfigError(f"{key} is an empty list. Give a file, folder or glob.")
    if shards and len(shards) < len(files):
        raise ConfigError(f"{key} mixes prepared shards with other files. Give one kind.")
    for manifest in {shard.manifest.root: shard.manifest for shard in shards}.values():
        if manifest.shard_bytes is None:
            raise DataError(f"{manifest.root} is not finished.\nRepeat the prepare command.")
        first = shards[0].manifest
        changes = encoding_differences(first.encoding, manifest.encoding)
        refuse_differences(changes, manifest, first.root)
        if manifest.is_expanded != first.is_expanded:
            raise ConfigError(f"{key} mixes one-hot shards with expanded ones. Give one kind.")
    return files, shards


def scan_of_shards(shards: Sequence[Shard], cache: Location, max_rows: int | None) -> Scan:
    """Of as many as hold `max_rows`."""
    files, rows, snapshot = [], 0, FileSnapshot.of(shard.file for shard in shards)
    for shard in shards:
        files.append(shard.open(cache))
        rows += files[-1].rows
        if max_rows and rows >= max_rows:
            break
    return Scan(tuple(files), (), snapshot)


def stored_encoding(manifest: Manifest, features: FeaturesConfig) -> Encoding:
    """The manifest's, with any expansion that the config adds. Any other change is refused."""
    encoding = manifest.read_encoding()
    count = encoding.num_sparse
    stored = {
        "num_dense": encoding.num_dense,
        "num_sparse": count,
        "dense_transform": encoding.dense_transform,
        "vocab_sizes": encoding.vocab_sizes,
        "min_count": encoding.vocabulary and encoding.vocabulary.min_count,
        "wrap_ids": encoding.wrap_ids,
        "multi_hot_expansion": encoding.expansion or features.multi_hot_expansion,
    }
    for name, value in stored.items():
        asked = getattr(features, name)
        same = per_feature(asked, count) if name == "vocab_sizes" else asked
        if features.is_set(name) and same != value:
            raise ConfigError(
                f"features.{name} is {asked}, but {manifest.root} was prepared with {value}.\n"
                "Leave the key out, or prepare the data again."
            )
    if features.dense_as != "numbers" and encoding.dense_transform != "none":
        raise ConfigError(
            f"features.dense_as={features.dense_as} needs the counts, but {manifest.root} holds "
            f"their {encoding.dense_transform}.\nPrepare it with features.dense_transform=none."
        )
    return with_expansion(replace(encoding, dense_as=features.dense_as), features)


def refuse_differences(changes: list[Change], manifest: Manifest, other: object) -> None:
    if changes:
        raise DataError(
            f"{manifest.root} is not encoded as {other} is:\n"
            + "".join(f"  {key}: {theirs} against {ours}\n" for key, ours, theirs in changes)
            + "Prepare them together: input=TRAIN data.eval=EVAL."
        )


def _whole_splits(folder: Location, splits: Sequence[str]) -> list[Shard]:
    manifest = Manifest.find(folder)
    if manifest is None and folder.name in ("train", "eval"):
        manifest, splits = Manifest.find(folder.parent), [folder.name]
        if manifest and folder.name not in manifest.shards:
            return []
    if manifest is None:
        return []
    chosen = [split for split in splits if split in manifest.shards] or ["train"]
    return [
        Shard(manifest, split, n) for split in chosen for n in range(len(manifest.shards[split]))
    ]


def _among(files: Sequence[Location]) -> list[Shard]:
    folders = {file.parent for file in files if file.parent.name in ("train", "eval")}
    known = {shard.file: shard for folder in folders for shard in _whole_splits(folder, ())}
    return [known[file] for file in files if file in known]
