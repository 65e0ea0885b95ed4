"""What an object store has said of its files, kept so that it is not asked about each again."""

import posixpath
from typing import NamedTuple

from pyarrow import fs

_SECOND_NS = 10**9


class Request(NamedTuple):
    """For the files of a folder, a thousand at a time."""

    folder: str
    is_recursive: bool


class _Entry(NamedTuple):
    type: int
    size: int | None = None
    mtime_ns: int | None = None
    request: Request | None = None  # None: it was asked about alone


_ABSENT, _FOLDER = _Entry(int(fs.FileType.NotFound)), _Entry(int(fs.FileType.Directory))


class Listing:
    """It asks only what it has not been told, and so sees no later change."""

    def __init__(self, entries: dict[str, _Entry] | None = None) -> None:
        self._entries = entries or {}
        self._children: dict[str, list[str]] = {}  # of the folders that were listed

    def about(self, path: str) -> "Listing":
        """The part that concerns one file."""
        return Listing({path: self._entries[path]} if path in self._entries else {})

    def knows(self, path: str) -> bool:
        return path in self._entries or self._rules_out(path)

    def request_for(self, path: str) -> Request | None:
        return self._entries.get(path, _ABSENT).request

    def info(self, store: fs.FileSystem, path: str) -> fs.FileInfo:
        if not self.knows(path):
            self._entries[path] = _entry_of(store, store.get_file_info(path), None)
        entry = self._entries.get(path, _ABSENT)
        return fs.FileInfo(path, fs.FileType(entry.type), size=entry.size, mtime_ns=entry.mtime_ns)

    def children(self, store: fs.FileSystem, folder: str) -> list[str]:
        self.add(store, Request(folder, is_recursive=False))
        return self._children.get(folder, [])

    def add(self, store: fs.FileSystem, request: Request) -> None:
        if request.folder in self._children or self._rules_out(request.folder):
            return
        selector = fs.FileSelector(request.folder, True, request.is_recursive)
        entries: dict[str, _Entry] = {}
        children: dict[str, set[str]] = {request.folder: set()}
        for info in store.get_file_info(selector):
            if info.is_file or info.path not in entries:  # a key may also be the start of others
                entries[info.path] = _entry_of(store, info, request)
            children.setdefault(posixpath.dirname(info.path), set()).add(info.path)
            if request.is_recursive and not info.is_file:
                children.setdefault(info.path, set())
        self._entries.update(entries)  # first, for other threads: a listed folder rules files out
        self._children.update({folder: sorted(paths) for folder, paths in children.items()})

    def _rules_out(self, path: str) -> bool:
        parent = posixpath.dirname(path)
        if path in self._entries or parent == path:
            return False
        return parent in self._children or self._rules_out(parent)


def _entry_of(store: fs.FileSystem, info: fs.FileInfo, request: Request | None) -> _Entry:
    if not info.is_file:
        return _FOLDER if info.type == fs.FileType.Directory else _ABSENT
    time = info.mtime_ns
    if time and store.type_name == "s3":  # a listing may give fractions, and a HEAD never does
        time -= time % _SECOND_NS
    return _Entry(int(info.type), info.size, time, request)
