"""Finds prepared shards behind a path, and opens them with the scan that they carry."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ranking.core.config.settings import FeaturesConfig
from ranking.core.errors import ConfigError, DataError
from ranking.core.features import offsets_of
from ranking.core.system.storage import REQUESTS_AT_ONCE, Location, looked_up
from ranking.core.system.threads import tasks_in_threads
from ranking.data.encoding.choice import with_expansion
from ranking.data.encoding.differences import Change, contradicted_keys, encoding_differences
from ranking.data.encoding.encoding import Encoding
from ranking.data.formats.columnar.npy_days import one_file_a_day
from ranking.data.formats.detection import open_reader
from ranking.data.formats.reader import Reader
from ranking.data.prepared.known_readers import KnownReaders
from ranking.data.prepared.manifest import Manifest
from ranking.data.scan.file_index import FileIndex
from ranking.data.scan.indexed_file import IndexedFile
from ranking.data.scan.paths import Finder, PathsLike, in_natural_order, is_glob, locate
from ranking.data.scan.scan import Scan, scan_files
from ranking.data.scan.snapshot import FileSnapshot
from ranking.data.scan.split_names import by_split

_SPLITS = ("train", "eval", "test")
_FEW_SHARDS = 8  # which are opened in about the time of one


@dataclass(frozen=True)
class Shard:
    manifest: Manifest
    split: str
    number: int

    @property
    def file(self) -> Location:
        return self.manifest.shard(self.split, self.number)

    @property
    def scan_file(self) -> Location:
        return self.manifest.scan_of(self.split, self.number)

    def open(
        self, file: Location, entry: Location, cache: Location, reader: Reader | None
    ) -> IndexedFile:
        """`file` and `entry` are the shard and its scan, as they were looked up."""
        manifest, size = self.manifest, file.info().size
        remedy = "Copy the folder again, or repeat the prepare command to mend it."
        expected = (manifest.shard_bytes or {})[self.split][self.number]
        if size != expected:
            found = "is missing" if size is None else f"has {size:,} bytes of {expected:,}"
            raise DataError(f"{file} {found}.\n{remedy}")
        index = FileIndex.read(entry) if entry.exists() else None
        if index is None:
            raise DataError(f"{entry} is missing or damaged.\n{remedy}")
        if not len(index.checksums):  # version 1 stored none, so it is scanned once
            scan = scan_files([file], manifest.read_settings(), cache)
            if scan.statistics.digest != index.statistics.digest:
                raise DataError(f"{file} has changed since it was prepared.\n{remedy}")
            (scanned,) = scan.files
            return replace(scanned, index=replace(scanned.index, statistics=scan.statistics))
        # Shards can be read in place, so the reader needs no sidecar.
        reader = reader or open_reader(file, manifest.read_settings(), entry)
        return IndexedFile(file, reader, index)


@dataclass(frozen=True)
class _PathFiles:
    path: str
    by_split: dict[str, list[Location]]  # only "train", where nothing says that some are held out
    is_glob: bool
    is_prepared: bool

    def standing_for(self, splits: Sequence[str], key: str) -> list[Location]:
        is_for_training = list(splits) == ["train"]
        if is_for_training and "train" not in self.by_split:
            first, second = (files[0].name for files in self.by_split.values())
            raise ConfigError(
                f"{key}: by their names, such as {first} and {second}, all the files of "
                f"{self.path} are held out. To train on some, name them in a list."
            )
        wants_all = self.is_glob or ("train" in splits and not self.is_prepared)
        if wants_all and not is_for_training:
            return in_natural_order(file for files in self.by_split.values() for file in files)
        chosen = [split for split in splits if split in self.by_split]
        instead = next(split for split in ("eval", "test", "train") if split in self.by_split)
        return [file for split in chosen or [instead] for file in self.by_split[split]]


@dataclass(frozen=True)
class Input:
    """What the paths of one key hold, by split."""

    key: str
    paths: list[_PathFiles]
    shards: dict[Location, Shard]

    @staticmethod
    def find(paths: PathsLike, key: str, cache_dir: str | None) -> "Input":
        found, finder = Input(key, [], {}), Finder(key, cache_dir)
        for path, location in locate(paths, key):
            shards = _whole_splits(location)
            files = [shard.file for shard in shards]
            files = files or one_file_a_day(finder.required(path, location))
            shards = shards or _among(files)
            if len(shards) < len(files):  # a prepared folder inside the raw data's own
                prepared = {shard.file for shard in shards}
                files, shards = [file for file in files if file not in prepared], []
            is_prepared = bool(shards)
            found.paths.append(_PathFiles(path, by_split(files), is_glob(location), is_prepared))
            found.shards.update({shard.file: shard for shard in shards})
        return found

    def standing_for(self, splits: Sequence[str]) -> tuple[list[Location], list[Shard]]:
        """Of each path, those of `splits` that it has, or else its held-out files, or else all.

        To ask for "train" among others is to ask for all, and so is a glob, except in training.
        """
        return self._with_shards([f for p in self.paths for f in p.standing_for(splits, self.key)])

    @property
    def is_archive(self) -> bool:
        files = (file for path in self.paths for own in path.by_split.values() for file in own)
        return all(file.stored_in is not file for file in files)

    def for_training(self, trained_before: Collection[str]) -> tuple[list[Location], list[Shard]]:
        """A resumed run keeps the files that it had, whatever their names say."""
        files, shards = self.standing_for(["train"])
        if shards or not trained_before:
            return files, shards
        every, chosen = self.standing_for(["train", "eval"])[0], set(files)
        return [file for file in every if file in chosen or str(file) in trained_before], []

    def held_out(self, split: str, but: list[Location]) -> tuple[list[Location], list[Shard]]:
        """Those of that split, if any, `but` for the files that have another use."""
        files, taken = (f for path in self.paths for f in path.by_split.get(split, ())), set(but)
        return self._with_shards([file for file in files if file not in taken])

    def _with_shards(self, files: list[Location]) -> tuple[list[Location], list[Shard]]:
        shards = [self.shards[file] for file in files if file in self.shards]
        if shards and len(shards) < len(files):
            raise ConfigError(f"{self.key} mixes prepared shards with other files. Give one kind.")
        _check_alike(shards, self.key)
        return files, shards


def find_input(
    paths: PathsLike, key: str, splits: Sequence[str], cache_dir: str | None = None
) -> tuple[list[Location], list[Shard]]:
    """The files that stand for `splits`, and the same as shards if they are prepared ones."""
    return Input.find(paths, key, cache_dir).standing_for(splits)


def _check_alike(shards: Sequence[Shard], key: str) -> None:
    for manifest in {shard.manifest.root: shard.manifest for shard in shards}.values():
        if manifest.shard_bytes is None:
            raise DataError(f"{manifest.root} is not finished.\nRepeat the prepare command.")
        first = shards[0].manifest
        changes = encoding_differences(first.encoding, manifest.encoding)
        refuse_differences(changes, manifest, first.root)
        if manifest.is_expanded != first.is_expanded:
            raise ConfigError(f"{key} mixes one-hot shards with expanded ones. Give one kind.")


def scan_of_shards(shards: Sequence[Shard], cache: Location, max_rows: int | None) -> Scan:
    """Of as many as hold `max_rows`."""
    if max_rows:
        rows = offsets_of(tuple(s.manifest.shards[s.split][s.number] for s in shards))
        shards = shards[: int(np.searchsorted(rows, max_rows))]
    files = looked_up([shard.file for shard in shards])
    entries = looked_up([shard.scan_file for shard in shards])
    snapshot = FileSnapshot.of(files)
    manifests = {shard.manifest.root: shard.manifest for shard in shards}.values()
    versions = [(str(file), snapshot.by_file[file]) for file in files]
    known = KnownReaders(cache, repr((versions, [each.read_settings() for each in manifests])))
    readers = known.read(files, entries) if len(files) > _FEW_SHARDS else []

    def open_one(at: int) -> IndexedFile:
        return shards[at].open(files[at], entries[at], cache, readers[at] if readers else None)

    opened, statistics = [], None
    threads = None if files[0].is_local else REQUESTS_AT_ONCE
    for file in tasks_in_threads(open_one, range(len(shards)), threads):
        own = file.index.statistics
        statistics = statistics.then(own) if statistics else own
        opened.append(replace(file, index=file.index.without_sketches()))
    if len(files) > _FEW_SHARDS and not readers:
        known.write([file.reader for file in opened], files, entries)
    assert statistics
    return Scan(tuple(opened), (), snapshot, statistics)


def stored_encoding(manifest: Manifest, features: FeaturesConfig) -> Encoding:
    """The manifest's, with what the config adds as shards are read. Other changes are refused."""
    encoding = manifest.read_encoding()
    for key, value, asked in contradicted_keys(features, encoding):
        if key not in ("features.multi_hot_sizes", "features.dense_as"):
            raise ConfigError(
                f"{key} is {asked}, but {manifest.root} was prepared with {value}.\n"
                "Leave the key out, or prepare the data again."
            )
    if features.dense_as != "numbers" and encoding.dense_transform != "none":
        raise ConfigError(
            f"features.dense_as={features.dense_as} needs the counts, but {manifest.root} holds "
            f"their {encoding.dense_transform}.\nPrepare it with features.dense_transform=none."
        )
    shared_rows = features.shared_table_rows or encoding.shared_rows
    encoding = replace(encoding, dense_as=features.dense_as, shared_rows=shared_rows)
    return with_expansion(encoding, features)


def refuse_differences(changes: list[Change], manifest: Manifest, other: object) -> None:
    if changes:
        raise DataError(
            f"{manifest.root} is not encoded as {other} is:\n"
            + "".join(f"  {key}: {theirs} against {ours}\n" for key, ours, theirs in changes)
            + "Prepare them together: input=TRAIN data.eval=EVAL."
        )


def _whole_splits(folder: Location) -> list[Shard]:
    """Of a prepared folder, or of its train/, eval/ or test/."""
    manifest = Manifest.find(folder)
    splits = list(manifest.shards) if manifest else [folder.name]
    if manifest is None and folder.name in _SPLITS:
        manifest = Manifest.find(folder.parent)
    if manifest is None:
        return []
    manifest.root.list_tree()
    counts = {split: len(manifest.shards.get(split, ())) for split in splits}
    return [Shard(manifest, split, n) for split, count in counts.items() for n in range(count)]


def _among(files: Sequence[Location]) -> list[Shard]:
    folders = {file.parent for file in files if file.parent.name in _SPLITS}
    known = {shard.file: shard for folder in folders for shard in _whole_splits(folder)}
    return [known[file] for file in files if file in known]
