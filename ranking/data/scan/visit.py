"""The scan of one file, and the name under which it is cached."""

import functools
import hashlib
import re
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from ranking.core.errors import ConfigError, DataError
from ranking.core.system.storage import Location
from ranking.data.formats.columnar.npy_days import parts_of
from ranking.data.formats.columns.tokens_or_ids import check_decided, refuse_tokens_for_ids
from ranking.data.formats.detection import open_reader
from ranking.data.formats.reader import EmptyFileError, Reader, ReadSettings, SelfIndexed
from ranking.data.scan.cache import Entry
from ranking.data.scan.file_index import FileIndex, index_file
from ranking.data.scan.snapshot import SizeAndTime, size_and_time
from ranking.data.scan.statistics import Statistics
from ranking.data.scan.stored_readers import code_version, reader_as_text

# Part of every cache key: a release that decodes differently scans anew.
_READER_VERSION = 3
# As Spark, Hive, Dask and Beam name the output of one task, which may have had no rows.
_PART = re.compile(r"^part[-.](\w-)?\d+|^\d{6}_\d+|-\d{5}-of-\d{5}")


@dataclass(frozen=True)
class Manner:
    """How files are to be scanned."""

    settings: ReadSettings
    cache: Location
    sample_rows: int | None  # to scan of a file whose header says enough of the rest
    encoded: bool | None = None  # as the first file has settled it

    @functools.cached_property
    def for_key(self) -> str:
        return str(replace(self.settings, encoded=self.encoded))

    @functools.cached_property
    def for_sidecar(self) -> str:
        """Of the settings, only the columns can change what a reader unpacks."""
        return str(ReadSettings(self.settings.columns))

    @functools.cached_property
    def opening(self) -> str:
        """A stored reader serves only where this is the same."""
        return digest_of(f"{code_version()}{self.settings}")


@dataclass(frozen=True)
class Visit:
    file: Location
    versions: list[SizeAndTime]  # the driver's: a node may have a copy with another time
    max_rows: int | None
    manner: Manner

    @staticmethod
    def of(file: Location, max_rows: int | None, manner: Manner) -> "Visit":
        try:
            return Visit(file, list(map(size_and_time, parts_of(file))), max_rows, manner)
        except OSError as error:
            raise DataError(f"cannot read {file}: {error}") from None

    @functools.cached_property
    def key(self) -> str:
        return digest_of(self._identity + self.manner.for_key)

    @functools.cached_property
    def sidecar(self) -> Location:
        return self.manner.cache / digest_of(self._identity + self.manner.for_sidecar)

    @property
    def _identity(self) -> str:
        return repr((_READER_VERSION, str(self.file), self.versions, self.max_rows))

    @property
    def size(self) -> int:
        is_member = self.file.stored_in is not self.file
        return self.file.info().size if is_member else sum(size or 0 for size, _ in self.versions)

    def has_changed(self) -> bool:
        return Visit.of(self.file.afresh(), self.max_rows, self.manner).versions != self.versions

    def open(self) -> Reader:
        settings = self.manner.settings
        try:
            reader = open_reader(self.file, settings, self.sidecar)
        except OSError as error:
            raise DataError(f"cannot read {self.file}: {error}") from None
        detected = reader.detected
        check_decided(self.file, settings.encoded, detected.appearance)
        if settings.columns.trained:
            refuse_tokens_for_ids(self.file, detected.encoded, detected.appearance)
        return reader

    def rows_on_trust(self, reader: Reader) -> int | None:
        """The header's number of rows, if only a sample of them is to be scanned."""
        sample_rows = self.manner.sample_rows
        if not (sample_rows and isinstance(reader, SelfIndexed) and reader.stated_rows):
            return None
        rows = min(reader.stated_rows, self.max_rows or reader.stated_rows)
        return rows if rows > sample_rows else None

    def sample_rows(self, reader: Reader) -> int | None:
        return self.manner.sample_rows if self.rows_on_trust(reader) else None

    def old_entry(self, sample_rows: int | None) -> Location:
        """Where versions 1 and 2 kept each file's index."""
        start = f"first-{sample_rows}-of-" if sample_rows else ""
        return self.manner.cache / f"{start}{self.key}.npz"

    def with_reader(self, entry: Entry, reader: Reader) -> Entry:
        text = reader_as_text(reader, self.file, self.sidecar)
        return replace(entry, reader=text, opening=self.manner.opening)

    def scan(self, decoders: Executor, ahead: int, has_old_entry: bool = False) -> Entry:
        try:
            reader = self.open()
            old = self.old_entry(self.sample_rows(reader))
            is_cached = has_old_entry and old.exists() and reader.is_ready()
            index = FileIndex.read(old) if is_cached else None
            index = index or self._index(reader, decoders, ahead)
            if not index.statistics.rows and not index.findings.bad_rows:
                raise EmptyFileError(self.file)
        except EmptyFileError:
            if self.manner.settings.skip_bad_rows or is_sound_part(self.file):
                return Entry(self.key)
            raise
        return self.with_reader(Entry(self.key, index, self.sample_rows(reader)), reader)

    def _index(self, reader: Reader, decoders: Executor, ahead: int) -> FileIndex:
        choice, skip = self.manner.settings.columns, self.manner.settings.skip_bad_rows
        nothing = Statistics.of_nothing(choice.num_dense, choice.num_sparse)
        max_rows = self.sample_rows(reader) or self.max_rows
        try:
            return index_file(self.file, reader, nothing, skip, max_rows, decoders, ahead)
        except OSError as error:
            raise self.cache_error(error) from None

    def cache_error(self, error: OSError) -> ConfigError:
        return ConfigError(
            f"cannot scan {self.file} into {self.manner.cache}: {error}.\n"
            "If the cache is at fault, set data.cache_dir to a writable folder with room."
        )


def is_sound_part(empty: Location) -> bool:
    """Even without rows, Parquet and compressed files have bytes, unless their writer failed."""
    needs_bytes = empty.name.endswith((".parquet", ".gz", ".zst", ".bz2", ".xz"))
    return bool(_PART.search(empty.name)) and not (needs_bytes and not empty.info().size)


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
