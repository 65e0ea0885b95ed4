"""Visits a data set once, in parallel, and caches what it learns by file identity and settings."""

import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from ranking.core.errors import ConfigError, DataError
from ranking.core.system.machine import usable_cores
from ranking.core.system.storage import Location, user_cache_dir
from ranking.data.formats.columnar.npy_days import parts_of
from ranking.data.formats.columns.tokens_or_ids import check_decided, refuse_tokens_for_ids
from ranking.data.formats.detection import open_reader
from ranking.data.formats.reader import Detected, EmptyFileError, Reader, ReadSettings, SelfIndexed
from ranking.data.scan.file_index import FileIndex, index_file
from ranking.data.scan.indexed_file import IndexedFile
from ranking.data.scan.profile import ValueProfile
from ranking.data.scan.snapshot import FileSnapshot, size_and_time
from ranking.data.scan.statistics import Statistics
from ranking.data.sources import Joined

# Part of every cache key: a release that decodes differently scans anew.
_READER_VERSION = 3
_MAX_THREADS = 32
# As Spark, Hive, Dask and Beam name the output of one task, which may have had no rows.
_PART = re.compile(r"^part[-.](\w-)?\d+|^\d{6}_\d+|-\d{5}-of-\d{5}")
# With `headers_only`, the files share this many rows of scanning, so small data is scanned whole.
_SAMPLE_ROWS, _MIN_SAMPLE_ROWS_PER_FILE = 262_144, 1024


@dataclass(frozen=True)
class Scan:
    files: tuple[IndexedFile, ...]
    empty_files: tuple[Location, ...]
    snapshot: FileSnapshot  # from before the scan

    @functools.cached_property
    def statistics(self) -> Statistics:
        return functools.reduce(Statistics.then, (file.index.statistics for file in self.files))

    @property
    def digest(self) -> str:
        """Of the rows' values, as manifests store it."""
        return f"{self.statistics.digest:016x}"

    @property
    def detected(self) -> Detected:
        return self.files[0].reader.detected

    @property
    def profiles(self) -> list[ValueProfile]:
        """Of the files that have rows."""
        return [file.index.profile for file in self.files if file.rows]

    @property
    def skipped_rows(self) -> int:
        return sum(file.index.findings.bad_rows for file in self.files)

    def source(self) -> Joined:
        """Without the files' sketches, which every task would be sent and none needs."""
        return Joined([replace(file, index=file.index.without_sketches()) for file in self.files])

    def faults(self) -> list[str]:
        """The skipped rows, up to a thousand of each file, and the empty files."""
        rows = [f"{f.file}, {fault}" for f in self.files for fault in f.index.findings.faults]
        return rows + [f"{file}: the file is empty" for file in self.empty_files]


def cache_location(cache_dir: str | None) -> Location:
    return Location.of(cache_dir or user_cache_dir() / "scans")


def scan_files(
    files: Sequence[Location],
    settings: ReadSettings,
    cache: Location,
    max_rows: int | None = None,
    on_file: Callable[[int, int], None] = lambda done, total: None,
    *,
    headers_only: bool = False,
) -> Scan:
    """What `settings` leave open, the first file settles for the others.

    `headers_only` is for a caller that needs no table sizes and no count of clicks. Files whose
    header says enough then have only their first rows scanned, and the others are checked as they
    are read; see `Statistics.is_complete`. Skipping bad rows still needs them all to be scanned.
    """
    threads = min(usable_cores(), _MAX_THREADS)
    sample_rows = None
    if headers_only and not settings.skip_bad_rows:
        sample_rows = max(_MIN_SAMPLE_ROWS_PER_FILE, _SAMPLE_ROWS // len(files))
    snapshot = FileSnapshot.of(files)
    with ThreadPoolExecutor(threads) as decoders:
        scanner = _Scanner(settings, cache, decoders, threads, sample_rows)
        results: list[IndexedFile | None] = []
        for result in scanner.first_rows(files, max_rows) if max_rows else scanner.all_rows(files):
            results.append(result)
            on_file(len(results), len(files))
    empty = tuple(file for file, result in zip(files, results, strict=False) if not result)
    scan = Scan(tuple(result for result in results if result), empty, snapshot)
    if not scan.files or not scan.statistics.rows:
        raise DataError(f"no usable rows were found. The first fault: {scan.faults()[0]}.")
    return replace(scan, empty_files=tuple(file for file in empty if not _is_sound_part(file)))


def _is_sound_part(empty: Location) -> bool:
    """Even without rows, Parquet and compressed files have bytes, unless their writer failed."""
    needs_bytes = empty.name.endswith((".parquet", ".gz", ".zst", ".bz2", ".xz"))
    return bool(_PART.search(empty.name)) and not (needs_bytes and not empty.info().size)


@dataclass
class _Scanner:
    settings: ReadSettings
    cache: Location
    decoders: Executor
    threads: int
    sample_rows: int | None
    first: tuple[Location, Detected] | None = None

    def first_rows(self, files: Sequence[Location], rows: int) -> Iterator[IndexedFile | None]:
        for file in files:
            result = self.scan(file, rows, self.threads)
            yield result
            rows -= result.rows if result else 0
            if not rows:
                return

    def all_rows(self, files: Sequence[Location]) -> Iterator[IndexedFile | None]:
        for file in files:
            with suppress(EmptyFileError):
                self._open(file, None)
                break
        ahead = max(1, self.threads // len(files))
        readers = ThreadPoolExecutor(self.threads)
        try:
            yield from readers.map(lambda file: self.scan(file, None, ahead), files)
        finally:
            readers.shutdown(wait=False, cancel_futures=True)

    def scan(self, file: Location, max_rows: int | None, ahead: int) -> IndexedFile | None:
        """None for an empty file that may be skipped."""
        try:
            reader, entry = self._open(file, max_rows)
            stated = self._rows_on_trust(reader, max_rows)
            if stated:
                max_rows = self.sample_rows
                entry = entry.parent / f"first-{max_rows}-of-{entry.name}"
            is_cached = entry.exists() and reader.is_ready()
            index = FileIndex.read(entry) if is_cached else None
            if index is None:
                index = self._index(file, reader, entry, max_rows, ahead)
            if not index.statistics.rows and not index.findings.bad_rows:
                raise EmptyFileError(file)
        except EmptyFileError:
            if self.settings.skip_bad_rows or _is_sound_part(file):
                return None
            raise
        if stated:
            index = replace(index, statistics=index.statistics.standing_for(stated))
        return IndexedFile(file, reader, index)

    def _rows_on_trust(self, reader: Reader, max_rows: int | None) -> int | None:
        """The header's number of rows, if only a sample of them is to be scanned."""
        if not (self.sample_rows and isinstance(reader, SelfIndexed) and reader.stated_rows):
            return None
        rows = min(reader.stated_rows, max_rows or reader.stated_rows)
        return rows if rows > self.sample_rows else None

    def _open(self, file: Location, max_rows: int | None) -> tuple[Reader, Location]:
        settings = self._settings_of(file)
        try:
            # Not the snapshot's: a file replaced since then must not be cached as the old one.
            versions = list(map(size_and_time, parts_of(file)))
            identity = repr((_READER_VERSION, str(file), versions, max_rows))
            # Of the settings, only the columns can change what a reader unpacks.
            sidecar = self.cache / _digest(identity, ReadSettings(settings.columns))
            reader = open_reader(file, settings, sidecar)
        except OSError as error:
            raise DataError(f"cannot read {file}: {error}") from None
        detected = reader.detected
        check_decided(file, settings.encoded, detected.appearance)
        if settings.columns.trained:
            refuse_tokens_for_ids(file, detected.encoded, detected.appearance)
        self.first = self.first or (file, detected)
        name = _digest(identity, replace(settings, encoded=detected.encoded))
        return reader, self.cache / f"{name}.npz"

    def _settings_of(self, file: Location) -> ReadSettings:
        settings = self.settings
        if self.first is None or self.first[0] == file:
            return settings
        first, choice = self.first[1], settings.columns
        if choice.trained is None or choice.dense is not None or choice.sparse is not None:
            choice = replace(choice.without_keys(), trained=first.columns)
            if not settings.needs_label:
                choice = replace(choice, may_lack=(*choice.may_lack, "label"))
        return replace(settings, columns=choice, encoded=first.encoded)

    def _index(
        self, file: Location, reader: Reader, entry: Location, max_rows: int | None, ahead: int
    ) -> FileIndex:
        choice, skip = self.settings.columns, self.settings.skip_bad_rows
        nothing = Statistics.of_nothing(choice.num_dense, choice.num_sparse)
        try:
            self.cache.make_folder()
            index = index_file(file, reader, nothing, skip, max_rows, self.decoders, ahead)
            entry.write_bytes(index.to_bytes())
        except OSError as error:
            raise ConfigError(
                f"cannot scan {file} into {self.cache}: {error}.\n"
                "If the cache is at fault, set data.cache_dir to a writable folder with room."
            ) from None
        return index


def _digest(identity: str, settings: ReadSettings) -> str:
    return hashlib.sha256(f"{identity}{settings}".encode(errors="replace")).hexdigest()[:32]
