"""Expands a file, folder, glob or list into data files, in natural order."""

import fnmatch
import os
import re
from collections.abc import Sequence
from os import PathLike

from ranking.core.errors import ConfigError
from ranking.core.system.storage import Location
from ranking.data.formats.columnar.npy_days import one_file_a_day

PathsLike = str | PathLike[str] | Sequence[str | PathLike[str]]

_WILDCARD = re.compile(r"[*?\[]")
_NOT_DATA = re.compile(
    r"^([._]|(readme|licen[cs]e)\b)|\.(md|crc|md5|sha\d+|json|ya?ml|pbtxt)$", re.IGNORECASE
)


def find_files(paths: PathsLike, key: str) -> list[Location]:
    """`key` is the setting to name in an error. A day of NumPy arrays counts as one file."""
    files: list[Location] = []
    for path in [paths] if isinstance(paths, str | PathLike) else paths:
        try:
            found = _expand(Location.of(path)) if str(path) else []
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"{key}: cannot list {path}: {error}") from None
        if not found:
            raise ConfigError(f"{key}: no data file matches '{path}'. Check the path.")
        files += sorted(set(found), key=_natural)
    if not files:
        raise ConfigError(f"{key} is an empty list. Give a file, folder or glob.")
    return one_file_a_day(files)


def _expand(location: Location) -> list[Location]:
    if location.is_folder():
        return _files_in(_children(location))
    if location.exists():
        return [location]
    return _files_in(_glob(location)) if _WILDCARD.search(location.path) else []


def _children(folder: Location) -> list[Location]:
    """Arrow's listing leaves out links to nothing, and so would drop a day without a word."""
    return (
        [folder / name for name in os.listdir(folder.path)]
        if folder.is_local
        else folder.children()
    )


def _files_in(entries: list[Location]) -> list[Location]:
    wanted = [entry for entry in entries if not _NOT_DATA.search(entry.name)]
    for entry in wanted:
        if not entry.exists():
            raise OSError(f"{entry} is a link to nothing. Mend or remove it.")
    return [file for entry in wanted for file in _expand(entry)]


def _glob(pattern: Location) -> list[Location]:
    if pattern.exists():
        return [pattern]
    if not _WILDCARD.search(pattern.path):
        return []
    folders = [folder for folder in _glob(pattern.parent) if folder.is_folder()]
    if pattern.name == "**":
        return [inner for folder in folders for inner in _tree(folder)]
    children = (child for folder in folders for child in _children(folder))
    return [child for child in children if fnmatch.fnmatchcase(child.name, pattern.name)]


def _tree(folder: Location) -> list[Location]:
    inner = (child for child in folder.children() if child.is_folder())
    return [folder, *(found for child in inner for found in _tree(child))]


def _natural(location: Location) -> list[int | str]:
    """Puts day_10 after day_9."""
    parts = re.split(r"(\d+)", location.path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
