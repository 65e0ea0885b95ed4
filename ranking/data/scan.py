"""Visits a data set once, in parallel, and caches what it learns by file identity and settings."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from ranking.core.errors import ConfigError, DataError
from ranking.core.machine import usable_cores
from ranking.core.storage import Location, user_cache_dir
from ranking.data.file_index import FileIndex, IndexedFile, index_file
from ranking.data.formats.columns import ColumnChoice, Columns
from ranking.data.formats.detection import open_reader
from ranking.data.formats.npy_days import parts_of
from ranking.data.formats.reader import Detected, EmptyFileError, Reader, ReadSettings, SelfIndexed
from ranking.data.statistics import Statistics
from ranking.data.views import Joined

# Part of every cache key: a release that decodes differently scans anew.
_READER_VERSION = 1
_MAX_THREADS = 32
# With `headers_only`, the files share this many rows of scanning, so small data is scanned whole.
_SAMPLE_ROWS, _MIN_SAMPLE_ROWS_PER_FILE = 262_144, 1024


@dataclass(frozen=True)
class Scan:
    files: tuple[IndexedFile, ...]
    empty_files: tuple[Location, ...]

    @functools.cached_property
    def statistics(self) -> Statistics:
        return functools.reduce(Statistics.then, (file.index.statistics for file in self.files))

    @property
    def detected(self) -> Detected:
        return self.files[0].reader.detected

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
    like: Detected | None = None,
    on_file: Callable[[int, int], None] = lambda done, total: None,
    *,
    headers_only: bool = False,
) -> Scan:
    """`like` is the training data, whose kind of tokens evaluation data must share.

    `headers_only` is for a caller that needs no table sizes and no count of clicks. Files whose
    header says enough then have only their first rows scanned, and the others are checked as they
    are read; see `Statistics.is_complete`. Skipping bad rows still needs them all to be scanned.
    """
    threads = min(usable_cores(), _MAX_THREADS)
    sample_rows = None
    if headers_only and not settings.skip_bad_rows:
        sample_rows = max(_MIN_SAMPLE_ROWS_PER_FILE, _SAMPLE_ROWS // len(files))
    with ThreadPoolExecutor(threads) as decoders:
        scanner = _Scanner(settings, cache, like, decoders, threads, sample_rows)
        results: list[IndexedFile | None] = []
        for result in scanner.first_rows(files, max_rows) if max_rows else scanner.all_rows(files):
            results.append(result)
            on_file(len(results), len(files))
    empty = tuple(file for file, result in zip(files, results, strict=False) if not result)
    scan = Scan(tuple(result for result in results if result), empty)
    if not scan.files or not scan.statistics.rows:
        raise DataError(f"no usable rows were found. The first fault: {scan.faults()[0]}.")
    return scan


@dataclass
class _Scanner:
    settings: ReadSettings
    cache: Location
    like: Detected | None
    decoders: Executor
    threads: int
    sample_rows: int | None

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
                self._open(file, None)  # the first rows settle whether the tokens are raw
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
            if self.settings.skip_bad_rows:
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
        settings = self.settings
        if settings.encoded is None and self.like:
            settings = replace(settings, encoded=self.like.encoded)
        try:
            stamps = [(info.size, info.mtime_ns) for info in map(Location.info, parts_of(file))]
            identity = repr((_READER_VERSION, str(file), stamps, max_rows))
            # Of the settings, only the columns can change what a reader unpacks.
            sidecar = self.cache / _digest(identity, ReadSettings(settings.columns))
            reader = open_reader(file, settings, sidecar, self.like)
            if by_name := self._first_files_columns(settings.columns, reader.detected.columns):
                settings = replace(settings, columns=by_name)
                sidecar = self.cache / _digest(identity, ReadSettings(by_name))
                reader = open_reader(file, settings, sidecar, self.like)
        except OSError as error:
            raise DataError(f"cannot read {file}: {error}") from None
        if self.settings.encoded is None:
            self._check_appearance(file, reader.detected)
        self._check_token_kind(file, reader.detected)
        self.like = self.like or reader.detected
        name = _digest(identity, replace(settings, encoded=reader.detected.encoded))
        return reader, self.cache / f"{name}.npz"

    def _first_files_columns(self, choice: ColumnChoice, found: Columns) -> ColumnChoice | None:
        """Where names say nothing, a later file must match the first by name, not by position."""
        first = self.like.columns if self.like else None
        if not (first and first.has_unknown_names and found.has_unknown_names):
            return None
        dense, sparse = first.names_of(first.dense), first.names_of(first.sparse)
        is_same = (*dense, *sparse) == found.names_of((*found.dense, *found.sparse))
        return None if is_same else replace(choice, dense=dense, sparse=sparse)

    def _check_token_kind(self, file: Location, detected: Detected) -> None:
        """As a token, the text 123 is read as hex, and so is not the integer 123."""
        like = self.like
        are_digits = (
            like and not detected.encoded and like.appearance == detected.appearance == "encoded"
        )
        if like and are_digits and (like.format == "tsv") != (detected.format == "tsv"):
            raise DataError(
                f"{file} is {detected.format} data and the data before it is {like.format}, and "
                "numbers hash differently as text.\nSave both in one format."
            )

    def _check_appearance(self, file: Location, detected: Detected) -> None:
        remedy = "Say which with data.encoded=false (raw tokens) or data.encoded=true (ids)."
        if detected.appearance == "either" and not self.like:
            raise DataError(f"{file}: the sparse features could be hex or decimal.\n{remedy}")
        if detected.appearance == ("raw" if detected.encoded else "encoded"):
            other = "encoded" if detected.encoded else "raw"
            raise DataError(
                f"{file} looks {detected.appearance}, but the data before it is {other}.\n"
                f"Do not mix the two. If they are alike: {remedy}"
            )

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
