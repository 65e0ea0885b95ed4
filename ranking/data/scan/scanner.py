"""Takes each file's scan from the cache, or else makes it, in threads or on a cluster."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ranking.core.errors import DataError
from ranking.core.system.machine import usable_cores
from ranking.core.system.storage import Location
from ranking.core.system.threads import tasks_in_threads
from ranking.data.formats.reader import EmptyFileError, Reader
from ranking.data.scan.cache import GROUP_FILES, Entry, Group, ScanCache, group_sizes
from ranking.data.scan.indexed_file import IndexedFile
from ranking.data.scan.statistics import NO_SKETCHES, merged_sketches
from ranking.data.scan.stored_readers import reader_from_text
from ranking.data.scan.visit import Manner, Visit
from ranking.data.tasks import Cluster

_MAX_THREADS = 32
_MIN_REMOTE_THREADS = 8  # which mostly wait
_CLUSTER_BYTES = 1 << 30  # less is scanned here in about the time that joining a cluster takes

_Files = dict[str, IndexedFile | None]  # by key. None for an empty file


@dataclass(frozen=True)
class _Opened:
    files: _Files
    sketches: np.ndarray


class Scanner:
    """The files that it gives have no sketches. `sketches` are those of them all."""

    def __init__(
        self, files: Sequence[Location], manner: Manner, on_file: Callable[[int, int], None]
    ) -> None:
        self._files, self._on_file = files, on_file
        self._cache = ScanCache(manner.cache)
        self._first, self._first_manner, self._manner = _settled_by_first(files, manner)
        is_local = all(place.stored_in.is_local for place in (*files, manner.cache))
        self._files_at_once = max(_threads(), 1 if is_local else _MIN_REMOTE_THREADS)
        self._found: _Files = {}
        self._done = 0
        self.sketches = NO_SKETCHES

    def all_rows(self, cluster: Cluster | None) -> list[IndexedFile | None]:
        in_order = [self._visit(file, None) for file in self._files]
        visits = {visit.key: visit for visit in in_order}
        firsts = list(filter(self._cache.has_groups_from, visits))
        cached_from = partial(self._cached_from, visit_of=lambda key, before: visits.get(key))
        for groups in tasks_in_threads(cached_from, firsts, self._files_at_once):
            self._take_cached(groups)
        missing = [visit for key, visit in visits.items() if key not in self._found]
        self._scan(list(filter(self._has_old_entry, missing)), None)
        self._scan([visit for visit in missing if visit.key not in self._found], cluster)
        self._count(len(in_order) - len(visits))  # which were given twice
        return [self._found[visit.key] for visit in in_order]

    def first_rows(self, rows: int) -> list[IndexedFile | None]:
        """One file after another, as each is cached by the number of rows that are left to find."""
        results: list[IndexedFile | None] = []
        scanned: list[tuple[Visit, Entry]] = []
        keys = []

        def visit_of(key: str, before: _Files) -> Visit | None:
            at, left = len(results) + len(before), rows - sum(map(_rows_of, before.values()))
            return self._visit(self._files[at], left) if left and at < len(self._files) else None

        with ThreadPoolExecutor(_threads()) as decoders:
            while visit := visit_of("", {}):
                keys.append(visit.key)
                self._take_cached(self._cached_from(visit.key, visit_of))
                if len(scanned) == GROUP_FILES or visit.key in self._found:
                    self._store_in_groups(scanned)
                if visit.key in self._found:
                    results.append(self._found[visit.key])
                else:
                    _make_cache(visit)
                    entry = visit.scan(decoders, _threads(), self._has_old_entry(visit))
                    scanned.append((visit, entry))
                    results.append(_indexed_file(visit, entry))
                    self._count(1)
                rows -= _rows_of(results[-1])
        self._store_in_groups(scanned)
        return [self._found[key] for key in keys]

    def _visit(self, file: Location, max_rows: int | None) -> Visit:
        return Visit.of(file, max_rows, self._first_manner if file == self._first else self._manner)

    def _has_old_entry(self, visit: Visit) -> bool:
        entries = map(visit.old_entry, {None, visit.manner.sample_rows})
        return any(entry.name in self._cache.names for entry in entries)

    def _cached_from(
        self, key: str, visit_of: Callable[[str, _Files], Visit | None]
    ) -> list[_Opened]:
        """`visit_of` is given a key in a group, and the files that come before it there."""
        found = (self._open_cached(group, visit_of) for group in self._cache.groups_from(key))
        return list(filter(None, found))

    def _open_cached(
        self, group: Group, visit_of: Callable[[str, _Files], Visit | None]
    ) -> _Opened | None:
        """None unless all of its files are wanted, and as it has them."""
        files: _Files = {}
        entries = []
        for entry in group.entries:
            visit = visit_of(entry.key, files)
            if visit is None or visit.key != entry.key:
                return None
            if entry.index and entry.opening != visit.manner.opening:
                try:
                    entry = visit.with_reader(entry, visit.open())
                except DataError:
                    return None  # the scan says so, in the order of the files
            file = _indexed_file(visit, entry)
            if file and not self._is_ready(visit, entry, file.reader):
                return None
            if file and visit.sample_rows(file.reader) != entry.sample_rows:
                return None
            files[entry.key] = file
            entries.append(entry)
        if any(new is not old for new, old in zip(entries, group.entries, strict=True)):
            with suppress(OSError):  # a cache that can only be read still serves
                replace(group, entries=entries).write_to(self._manner.cache)
        return _Opened(files, group.sketches)

    def _is_ready(self, visit: Visit, entry: Entry, reader: Reader) -> bool:
        if self._cache.listed.listing:  # which spares a request, but would not see a later copy
            sidecar = self._cache.listed / visit.sidecar.name
            reader = reader_from_text(entry.reader, visit.file, sidecar)
        return reader.is_ready()

    def _take_cached(self, groups: list[_Opened]) -> None:
        for group in groups:
            self._count(sum(key not in self._found for key in group.files))
            self._take(group)

    def _take(self, group: _Opened) -> None:
        self._found |= group.files
        self.sketches = merged_sketches(self.sketches, group.sketches)

    def _count(self, files: int) -> None:
        for _ in range(files):
            self._done += 1
            self._on_file(self._done, len(self._files))

    def _scan(self, visits: list[Visit], cluster: Cluster | None) -> None:
        if not visits:
            return
        _make_cache(visits[0])
        if cluster and len(visits) > 1 and sum(visit.size for visit in visits) >= _CLUSTER_BYTES:
            task = partial(_scan_on_a_node, files=len(visits))
            entries = cluster.run(task, visits, leaves=_left_in_cache)
        else:
            entries = self._scan_here(visits)
        with closing(entries):
            waiting = iter(visits)
            for size in group_sizes([(visit.file, visit.size) for visit in visits]):
                scanned = []
                for _ in range(size):
                    scanned.append((next(waiting), next(entries)))
                    self._count(1)
                self._store(scanned)

    def _scan_here(self, visits: list[Visit]) -> Generator[Entry, None, None]:
        ahead = max(1, _threads() // len(visits))
        readers = ThreadPoolExecutor(self._files_at_once)
        with ThreadPoolExecutor(_threads()) as decoders:
            try:
                yield from readers.map(
                    lambda visit: visit.scan(decoders, ahead, self._has_old_entry(visit)), visits
                )
            finally:
                readers.shutdown(wait=False, cancel_futures=True)

    def _store_in_groups(self, scanned: list[tuple[Visit, Entry]]) -> None:
        """Empties the list."""
        for size in group_sizes([(visit.file, visit.size) for visit, _ in scanned]):
            self._store(scanned[:size])
            del scanned[:size]

    def _store(self, scanned: list[tuple[Visit, Entry]]) -> None:
        visits, group = [visit for visit, _ in scanned], Group.of([entry for _, entry in scanned])
        # A file that was replaced meanwhile must not be cached as the old one.
        if not any(map(Visit.has_changed, visits)):
            try:
                group.write_to(self._manner.cache)
            except OSError as error:
                raise visits[0].cache_error(error) from None
        pairs = zip(visits, group.entries, strict=True)
        files = {visit.key: _indexed_file(visit, entry) for visit, entry in pairs}
        self._take(_Opened(files, group.sketches))


def _settled_by_first(
    files: Sequence[Location], manner: Manner
) -> tuple[Location | None, Manner, Manner]:
    """The first file that is not empty, its manner, and that of the others."""
    settings, choice = manner.settings, manner.settings.columns
    for file in files:
        with suppress(EmptyFileError):
            first = Visit.of(file, None, manner).open().detected
            if choice.trained is None or choice.dense is not None or choice.sparse is not None:
                choice = replace(choice.without_keys(), trained=first.columns)
                if not settings.needs_label:
                    choice = replace(choice, may_lack=(*choice.may_lack, "label"))
            own = replace(manner, encoded=first.encoded)
            later = replace(settings, columns=choice, encoded=first.encoded)
            return file, own, replace(own, settings=later)
    return None, manner, manner


def _indexed_file(visit: Visit, entry: Entry) -> IndexedFile | None:
    if entry.index is None:
        return None
    reader, index = reader_from_text(entry.reader, visit.file, visit.sidecar), entry.index
    if stated := visit.rows_on_trust(reader):
        index = replace(index, statistics=index.statistics.standing_for(stated))
    return IndexedFile(visit.file, reader, index)


def _rows_of(file: IndexedFile | None) -> int:
    return file.rows if file else 0


def _make_cache(visit: Visit) -> None:
    """Before a scan that may take long."""
    try:
        visit.manner.cache.make_folder()
    except OSError as error:
        raise visit.cache_error(error) from None


def _scan_on_a_node(visit: Visit, files: int) -> Entry:
    with ThreadPoolExecutor(ahead := max(1, _threads() // files)) as decoders:
        return visit.scan(decoders, ahead)


def _left_in_cache(visit: Visit) -> list[Location]:
    return [visit.sidecar, *visit.file.cache_files]


def _threads() -> int:
    return min(usable_cores(), _MAX_THREADS)
