"""Expands a file, folder, archive, glob or list into data files, in natural order."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from os import PathLike

from ranking.core.errors import ConfigError
from ranking.core.system.storage import Location, at_once, looked_up
from ranking.data.formats.archives.members import Member, as_folder
from ranking.data.formats.columnar.npy_days import day_of, one_file_a_day
from ranking.data.natural_order import natural_key
from ranking.data.scan.not_data import is_checksum_list, is_named_as_no_data
from ranking.data.scan.scan import cache_location
from ranking.data.scan.table_folders import TableFolders

PathsLike = str | PathLike[str] | Sequence[str | PathLike[str]]

_WILDCARD = re.compile(r"[*?\[]")
_SERIAL = re.compile(r"[0-9a-f]*\d[0-9a-f]*|\b[a-f]{4,}\b")  # a number, or a part of a UUID
# So many remote files stand for all whose names differ from theirs only in such serials.
_OPENED_OF_A_SERIES = 4


def find_files(paths: PathsLike, key: str, cache_dir: str | None = None) -> list[Location]:
    """`key` is the setting to name in an error. A day of NumPy arrays counts as one file.

    The cache gets what it takes to read the members of an archive.
    """
    finder = Finder(key, cache_dir)
    return one_file_a_day([file for each in locate(paths, key) for file in finder.required(*each)])


def matching_files(path: str | PathLike[str], key: str, cache_dir: str | None) -> list[Location]:
    return Finder(key, cache_dir).matching(*locate(path, key)[0])


def locate(paths: PathsLike, key: str) -> list[tuple[str, Location]]:
    """Each path as it was given, and its place."""
    texts = list(map(str, [paths] if isinstance(paths, str | PathLike) else paths))
    if not texts:
        raise ConfigError(f"{key} is an empty list. Give a file, folder or glob.")
    return list(zip(texts, looked_up(list(map(Location.of, texts))), strict=True))


def in_natural_order(files: Iterable[Location]) -> list[Location]:
    return sorted(files, key=lambda file: natural_key(file.path))


def is_glob(location: Location) -> bool:
    return bool(_WILDCARD.search(location.name)) and not location.exists()


class Finder:
    """For the paths of one key, as `locate` gives them."""

    def __init__(self, key: str, cache_dir: str | None) -> None:
        self._key, self._cache = key, cache_location(cache_dir)
        self._tables = TableFolders(self._cache)
        # For each series, whether each of its files that was opened is a plain one.
        self._are_plain: dict[str, list[bool]] = defaultdict(list)

    def required(self, path: str, location: Location) -> list[Location]:
        if found := self.matching(path, location):
            return found
        raise ConfigError(f"{self._key}: no data file matches '{path}'. Check the path.")

    def matching(self, path: str, location: Location) -> list[Location]:
        if not path:
            return []
        self._tables = TableFolders(self._cache)
        try:
            found = self._files_of(location)
            if not found and re.search("://.*%", path):  # a key as Spark escapes it: t=10%3A30
                found = self._files_of(locate(_with_literal_percent(path), self._key)[0][1])
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"{self._key}: cannot list {path}: {error}") from None
        return in_natural_order(set(found))

    def _files_of(self, pattern: Location) -> list[Location]:
        matches = self._glob(pattern)
        is_named = [match.path for match in matches] == [pattern.path]
        if is_named and not matches[0].is_folder():
            # It is read whatever it is called, and whichever table it has left.
            return self._contents(matches[0], is_named=True) if matches[0].exists() else []
        if pattern.listing:
            folders = (m for m in matches if m.is_folder() and (is_named or _may_hold_data(m)))
            at_once(Location.list_tree, folders)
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
        found = at_once(lambda folder: _matches(folder, pattern.name), folders)
        return [match for matches in found for match in matches]

    def _files_under(self, folder: Location) -> list[Location]:
        children = _children(folder)
        current = self._tables.current_files(folder, {child.name for child in children})
        if current is None:
            return self._files_in(children)
        return [file for file in current if file.path.startswith(f"{folder.path}/")]

    def _files_in(self, entries: list[Location]) -> list[Location]:
        files = []
        for entry in filter(_may_hold_data, entries):
            if entry.is_folder():
                files += self._files_under(entry)
            elif not entry.exists():
                raise OSError(f"{entry} is a link to nothing. Mend or remove it.")
            elif (current := self._tables.current_files(entry.parent)) is None or entry in current:
                files.append(entry)
        return files

    def _opened(self, files: list[Location]) -> list[Location]:
        """With its members for each archive, and without lists of checksums."""
        series = defaultdict(list)
        for file in in_natural_order(set(files)):
            series[_series_of(file)].append(file)
        opened = []
        for turn in (slice(_OPENED_OF_A_SERIES), slice(_OPENED_OF_A_SERIES, None)):
            found = at_once(self._contents, (f for own in series.values() for f in own[turn]))
            opened += [file for contents in found for file in contents]
        return _without_unpacked_members(opened)

    def _contents(self, file: Location, is_named: bool = False) -> list[Location]:
        """An archive that passes for one of a series is refused by the scan."""
        are_plain = self._are_plain[_series_of(file)] if file.listing else []
        if len(are_plain) >= _OPENED_OF_A_SERIES and all(are_plain):
            return [file]
        archive = self._archive(file)
        is_plain = not archive and (is_named or not is_checksum_list(file))
        are_plain.append(is_plain)
        if archive:
            return self._members(archive)
        return [file] if is_plain else []

    def _members(self, archive: Member) -> list[Location]:
        files = archive.all_files()
        return files if len(files) == 1 else self._opened(self._files_under(archive))

    def _archive(self, file: Location) -> Member | None:
        """NumPy's npz is a zip too."""
        archive = None if file.name.endswith(".npz") else as_folder(file, self._cache)
        members = archive.all_files() if archive else []
        is_npz = members and all(m.name.endswith(".npy") and not day_of(m) for m in members)
        return None if is_npz else archive


def _may_hold_data(entry: Location) -> bool:
    return not is_named_as_no_data(entry.name) or ("=" in entry.name and entry.is_folder())


def _series_of(file: Location) -> str:
    return _SERIAL.sub("#", file.name)


def _children(folder: Location) -> list[Location]:
    """Arrow's listing leaves out links to nothing, and so would drop a day without a word."""
    return (
        [folder / name for name in os.listdir(folder.path)]
        if folder.is_local
        else folder.children()
    )


def _matches(folder: Location, name: str) -> list[Location]:
    if name == "**":
        folder.list_tree()
        return _tree(folder)
    # First, as a listing answers for the literal name too.
    children = _children(folder) if _WILDCARD.search(name) else []
    literal = folder / name
    if literal.exists() or (literal.is_local and os.path.islink(literal.path)):
        return [literal]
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
