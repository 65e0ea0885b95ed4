"""Keeps the scans of files in groups.

A file's sketches and row sample take 40 kB however they are packed, and those of several files
merge without loss. So a group has one of each, and serves any scan that includes all its files.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from ranking.core.system.storage import Location, looked_up
from ranking.data.scan.file_index import FileIndex, indexes_to_bytes, read_indexes
from ranking.data.scan.statistics import NO_SKETCHES, Statistics, sharing_sketches

# What is scanned again with a file that has changed, or when only some of a group are wanted.
GROUP_FILES, _GROUP_BYTES = 8, 1 << 30
_GROUP = re.compile(r"([0-9a-f]{32})-[0-9a-f]{16}\.npz")  # starts with its first file's key


@dataclass(frozen=True)
class Entry:
    key: str
    index: FileIndex | None = None  # None for an empty file
    sample_rows: int | None = None  # if the index is of only so many first rows
    reader: list[str] = field(default_factory=list)
    opening: str = ""  # by which code and settings the reader was made


@dataclass(frozen=True)
class Group:
    """An entry's row sample is its part of the group's, and it has no sketches."""

    entries: list[Entry]
    sketches: np.ndarray

    @staticmethod
    def of(entries: Sequence[Entry]) -> "Group":
        sketches, parts = sharing_sketches([e.index.statistics for e in entries if e.index])
        return Group(_with_statistics(entries, parts), sketches)

    def write_to(self, cache: Location) -> None:
        members = repr([(entry.key, entry.sample_rows) for entry in self.entries])
        name = f"{self.entries[0].key}-{hashlib.sha256(members.encode()).hexdigest()[:16]}.npz"
        notes = [vars(entry) | {"index": bool(entry.index)} for entry in self.entries]
        indexes = [entry.index for entry in self.entries if entry.index]
        if indexes:  # the first carries them
            statistics = replace(indexes[0].statistics, sketches=self.sketches)
            indexes[0] = replace(indexes[0], statistics=statistics)
        (cache / name).write_bytes(indexes_to_bytes(indexes, notes))

    @staticmethod
    def read(file: Location) -> "Group | None":
        """None if it is damaged."""
        found = read_indexes(file)
        if found is None:
            return None
        indexes, notes = found
        sketches, rest = indexes[0].statistics.sketches if indexes else NO_SKETCHES, iter(indexes)
        entries = [Entry(**own | {"index": next(rest) if own["index"] else None}) for own in notes]
        parts = [replace(index.statistics, sketches=NO_SKETCHES) for index in indexes]
        return Group(_with_statistics(entries, parts), sketches)


def _with_statistics(entries: Sequence[Entry], statistics: list[Statistics]) -> list[Entry]:
    rest = iter(statistics)
    return [
        replace(entry, index=entry.index and replace(entry.index, statistics=next(rest)))
        for entry in entries
    ]


class ScanCache:
    """Is listed once, and so sees no later group."""

    def __init__(self, folder: Location) -> None:
        self.listed, files = looked_up([folder])[0], []
        with suppress(OSError):  # which writing reports
            files = self.listed.children()
        self.names = {file.name for file in files}
        self._groups = defaultdict(list)
        for file in files:
            if match := _GROUP.fullmatch(file.name):
                self._groups[match[1]].append(file)

    def has_groups_from(self, key: str) -> bool:
        return key in self._groups

    def groups_from(self, key: str) -> Iterator[Group]:
        """Those whose first file has this key."""
        for file in self._groups.get(key, ()):
            with suppress(OSError):
                if group := Group.read(file):
                    yield group


def group_sizes(files: Sequence[tuple[Location, int]]) -> list[int]:
    """How many of these files, with their bytes, go into each group.

    Groups end where folders do, so that each day can be used alone, unless it has only a few files.
    """
    runs: list[list[int]] = []
    for _, own in groupby(files, lambda each: each[0].path.rpartition("/")[0]):
        sizes = [size for _, size in own]
        if runs and len(runs[-1]) < GROUP_FILES / 2:
            runs[-1] += sizes
        else:
            runs.append(sizes)
    counts = []
    for sizes in runs:
        for even in np.array_split(sizes, -(-len(sizes) // GROUP_FILES)):
            total = _GROUP_BYTES + 1
            for size in even.tolist():
                if total + size > _GROUP_BYTES:
                    counts.append(0)
                    total = 0
                counts[-1], total = counts[-1] + 1, total + size
    return counts
