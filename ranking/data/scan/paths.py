"""Expands a file, folder, archive, glob or list into data files, in natural order."""

import fnmatch
import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from os import PathLike

from ranking.core.errors import ConfigError
from ranking.core.system.storage import REQUESTS_AT_ONCE, Location
from ranking.data.formats.archives.members import Member, as_folder
from ranking.data.formats.columnar.npy_days import day_of, one_file_a_day
from ranking.data.natural_order import natural_key
from ranking.data.scan.not_data import is_checksum_list, is_named_as_no_data
from ranking.data.scan.scan import cache_location
from ranking.data.scan.table_folders import TableFolders

PathsLike = str | PathLike[str] | Sequence[str | PathLike[str]]

_WILDCARD = re.compile(r"[*?\[]")


def find_files(paths: PathsLike, key: str, cache_dir: str | None = None) -> list[Location]:
    """`key` is the setting to name in an error. A day of NumPy arrays counts as one file.

    The cache gets what it takes to read the members of an archive.
    """
    files: list[Location] = []
    for path in [paths] if isinstance(paths, str | PathLike) else paths:
        found = matching_files(path, key, cache_dir)
        if not found:
            raise ConfigError(f"{key}: no data file matches '{path}'. Check the path.")
        files += found
    if not files:
        raise ConfigError(f"{key} is an empty list. Give a file, folder or glob.")
    return one_file_a_day(files)


def matching_files(path: str | PathLike[str], key: str, cache_dir: str | None) -> list[Location]:
    if not str(path):
        return []
    finder = _Finder(cache_location(cache_dir))
    try:
        found = finder.files_of(Location.of(path))
        if not found and re.search("://.*%", str(path)):  # a key as Spark escapes it: t=10%3A30
            found = finder.files_of(Location.of(_with_literal_percent(str(path))))
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"{key}: cannot list {path}: {error}") from None
    return in_natural_order(set(found))


def in_natural_order(files: Iterable[Location]) -> list[Location]:
    return sorted(files, key=lambda file: natural_key(file.path))


def is_glob(location: Location) -> bool:
    return bool(_WILDCARD.search(location.name)) and not location.exists()


class _Finder:
    def __init__(self, cache: Location) -> None:
        self._cache = cache
        self._tables = TableFolders(cache)

    def files_of(self, pattern: Location) -> list[Location]:
        matches = self._glob(pattern)
        is_named = [match.path for match in matches] == [pattern.path]
        if is_named and not matches[0].is_folder():
            # It is read whatever it is called, and whichever table it has left.
            archive = self._archive(matches[0])
            return self._members(archive) if archive else [m for m in matches if m.exists()]
        files = self._files_under(matches[0]) if is_named else self._files_in(matches)
        if not files and self._tables.has_met_delta:
            raise OSError("the current version of its Delta table has no file there.")
        return self._opened(files)

    def _glob(self, pattern: Location) -> list[Location]:
        if pattern.exists():
            return [pattern]
        if pattern.parent.path == pattern.path:
            return []
        parents = self._glob(pattern.parent)
        folders = [parent for parent in parents if parent.is_folder()]
        folders = folders or [archive for archive in map(self._archive, parents) if archive]
        return [match for folder in folders for match in _matches(folder, pattern.name)]

    def _files_under(self, folder: Location) -> list[Location]:
        children = _children(folder)
        current = self._tables.current_files(folder, {child.name for child in children})
        if current is None:
            return self._files_in(children)
        return [file for file in current if file.path.startswith(f"{folder.path}/")]

    def _files_in(self, entries: list[Location]) -> list[Location]:
        files = []
        for entry in entries:
            if is_named_as_no_data(entry.name) and not ("=" in entry.name and entry.is_folder()):
                continue
            if entry.is_folder():
                files += self._files_under(entry)
            elif not entry.exists():
                raise OSError(f"{entry} is a link to nothing. Mend or remove it.")
            elif (current := self._tables.current_files(entry.parent)) is None or entry in current:
                files.append(entry)
        return files

    def _opened(self, files: list[Location]) -> list[Location]:
        """With its members for each archive, and without lists of checksums."""

        def open_one(file: Location) -> list[Location]:
            if archive := self._archive(file):
                return self._members(archive)
            return [] if is_checksum_list(file) else [file]

        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            opened = [each for found in pool.map(open_one, set(files)) for each in found]
        return _without_unpacked_members(opened)

    def _members(self, archive: Member) -> list[Location]:
        files = archive.all_files()
        return files if len(files) == 1 else self._opened(self._files_under(archive))

    def _archive(self, file: Location) -> Member | None:
        """NumPy's npz is a zip too."""
        archive = None if file.name.endswith(".npz") else as_folder(file, self._cache)
        members = archive.all_files() if archive else []
        is_npz = members and all(m.name.endswith(".npy") and not day_of(m) for m in members)
        return None if is_npz else archive


def _children(folder: Location) -> list[Location]:
    """Arrow's listing leaves out links to nothing, and so would drop a day without a word."""
    return (
        [folder / name for name in os.listdir(folder.path)]
        if folder.is_local
        else folder.children()
    )


def _matches(folder: Location, name: str) -> list[Location]:
    if name == "**":
        return _tree(folder)
    literal = folder / name
    if literal.exists() or (literal.is_local and os.path.islink(literal.path)):
        return [literal]
    children = _children(folder) if _WILDCARD.search(name) else []
    return [child for child in children if fnmatch.fnmatchcase(child.name, name)]


def _tree(folder: Location) -> list[Location]:
    inner = (child for child in folder.children() if child.is_folder())
    return [folder, *(found for child in inner for found in _tree(child))]


def _without_unpacked_members(files: list[Location]) -> list[Location]:
    """An archive that was unpacked beside itself would count twice."""
    loose = {file.path: file for file in files if not isinstance(file, Member)}

    def is_unpacked(member: Location) -> bool:
        archive = member.stored_in
        folders = (archive.parent, archive.parent / archive.name.partition(".")[0])
        paths = (folder.path + member.path.removeprefix(archive.path) for folder in folders)
        return any(
            path in loose and loose[path].info().size == member.info().size for path in paths
        )

    return [file for file in files if not (isinstance(file, Member) and is_unpacked(file))]


def _with_literal_percent(uri: str) -> str:
    """In its path only: a password or an option may be escaped too."""
    return re.sub(r"(://[^/]*)([^?]*)", lambda m: m[1] + m[2].replace("%", "%25"), uri, count=1)
