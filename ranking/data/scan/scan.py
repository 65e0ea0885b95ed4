"""Visits a data set once, in parallel, and caches what it learns by file identity and settings."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ranking.core.errors import DataError
from ranking.core.system.storage import Location, looked_up, user_cache_dir
from ranking.data.formats.reader import Detected, ReadSettings
from ranking.data.scan.indexed_file import IndexedFile
from ranking.data.scan.profile import ValueProfile
from ranking.data.scan.scanner import Scanner
from ranking.data.scan.snapshot import FileSnapshot
from ranking.data.scan.statistics import Statistics
from ranking.data.scan.visit import Manner, is_sound_part
from ranking.data.sources import Joined
from ranking.data.tasks import Cluster

# With `headers_only`, the files share this many rows of scanning, so small data is scanned whole.
_SAMPLE_ROWS, _MIN_SAMPLE_ROWS_PER_FILE = 262_144, 1024


@dataclass(frozen=True)
class Scan:
    files: tuple[IndexedFile, ...]  # without sketches of their own
    empty_files: tuple[Location, ...]
    snapshot: FileSnapshot  # from before the scan
    statistics: Statistics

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
        return Joined([replace(file, index=file.index.for_reading()) for file in self.files])

    def faults(self) -> list[str]:
        """The skipped rows, up to a thousand of each file, and the empty files."""
        return _faults(self.files, self.empty_files)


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
    cluster: Cluster | None = None,
) -> Scan:
    """What `settings` leave open, the first file settles for the others.

    `headers_only` is for a caller that needs no table sizes and no count of clicks. Files whose
    header says enough then have only their first rows scanned, and the others are checked as they
    are read; see `Statistics.is_complete`. Skipping bad rows still needs them all to be scanned.

    `cluster` is used only if much is left to scan, and there is no `max_rows`.
    """
    sample_rows = None
    if headers_only and not settings.skip_bad_rows:
        sample_rows = max(_MIN_SAMPLE_ROWS_PER_FILE, _SAMPLE_ROWS // len(files))
    files = looked_up(files)
    snapshot = FileSnapshot.of(files)
    scanner = Scanner(files, Manner(settings, cache, sample_rows), on_file)
    results = scanner.first_rows(max_rows) if max_rows else scanner.all_rows(cluster)
    empty = [file for file, result in zip(files, results, strict=False) if not result]
    found = [result for result in results if result]
    if not any(file.rows for file in found):
        raise DataError(f"no usable rows were found. The first fault: {_faults(found, empty)[0]}.")
    statistics = functools.reduce(Statistics.then, (file.index.statistics for file in found))
    return Scan(
        tuple(replace(file, index=file.index.without_sketches()) for file in found),
        tuple(file for file in empty if not is_sound_part(file)),
        snapshot,
        replace(statistics, sketches=scanner.sketches),
    )


def _faults(files: Sequence[IndexedFile], empty_files: Sequence[Location]) -> list[str]:
    rows = [f"{f.file}, {fault}" for f in files for fault in f.index.findings.faults]
    return rows + [f"{file}: the file is empty" for file in empty_files]
