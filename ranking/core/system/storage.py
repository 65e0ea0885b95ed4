"""Files and folders on any Arrow file system."""

from __future__ import annotations

import os
import posixpath
import re
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote_to_bytes

import pyarrow as pa
from pyarrow import fs

from ranking.core.errors import ConfigError
from ranking.core.redaction import redacted
from ranking.core.system.listing import Listing, Request
from ranking.core.system.threads import tasks_in_threads

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

REQUESTS_AT_ONCE = 32  # when many files are looked up or fetched

_OBJECT_STORES = ("s3", "gcs", "abfs")
_DRAFT = re.compile(r"\.(.+)\.[0-9a-f]+\.draft")
# Only "?name=" starts the options, so that "day_?" is a glob.
_URI = re.compile(r"(.*?)://([^/?]*)(.*?)(\?\w+=.*)?", re.DOTALL)
_LEGAL_IN_URI = "/=@:+,;!$&'()*"
_NEEDS_ESCAPE = re.compile(r"\?|%(?=[0-9a-fA-F]{2})")


def user_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "criteo-ranking"


@dataclass(frozen=True)
class Location:
    """An absolute path with its file system, usable from any working folder."""

    path: str
    scheme: str = ""
    filesystem: fs.FileSystem = field(default_factory=fs.LocalFileSystem, compare=False, repr=False)
    options: str = ""  # the URI's "?name=value&...", without any secret
    authority: str = ""  # such as "host:8020" or "container@account", without any password
    bucket: str = ""  # the start of `path` that the authority gives
    # Only from `looked_up`. It then answers for this file, and for those derived from it.
    listing: Listing | None = field(default=None, compare=False, repr=False)

    @staticmethod
    def of(path: str | os.PathLike[str]) -> Location:
        """In a URI, `%20` is a space, and any other character stands for itself."""
        text = os.fspath(path).removeprefix("file://")
        uri = _URI.fullmatch(text)
        if uri is None:
            return Location(os.path.abspath(os.path.expanduser(text)))
        scheme, authority, rest, options = uri.groups("")
        try:
            escaped = quote(unquote_to_bytes(rest), _LEGAL_IN_URI)
            text = f"{scheme}://{authority}{escaped}{options}"
            filesystem, inner = fs.FileSystem.from_uri(text)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise ConfigError(f"cannot open {text}: {error}") from None
        names, given = (re.findall("[^/]+", each) for each in (inner, escaped))
        return Location(
            inner.rstrip("/"),
            scheme,
            filesystem,
            options=redacted(f"s://{options}").removeprefix("s://"),
            authority=redacted(f"s://{authority}").removeprefix("s://"),
            bucket=names[0] if len(names) > len(given) else "",
        )

    def __str__(self) -> str:
        """`Location.of` opens it again as the same place."""
        if not self.scheme:
            return self.path
        rest = self.path.removeprefix(self.bucket).lstrip("/")
        rest = _NEEDS_ESCAPE.sub(lambda match: quote(match[0]), rest)
        return f"{self.scheme}://{self.authority}{'/' if rest else ''}{rest}{self.options}"

    def __getstate__(self) -> dict[str, Any]:
        """A task is sent what is known of its own files, and not of the others."""
        return vars(self) | {"listing": self.listing and self.listing.about(self.path)}

    def __truediv__(self, name: str) -> Location:
        return self.at(posixpath.join(self.path, name))

    def at(self, path: str) -> Location:
        """Another path on the same file system."""
        return replace(self, path=path)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        return self.at(posixpath.dirname(self.path))

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def _is_object(self) -> bool:
        return self.filesystem.type_name in _OBJECT_STORES

    @property
    def stored_in(self) -> Location:
        """The file that holds its bytes: itself, unless it is a member of an archive."""
        return self

    @property
    def cache_files(self) -> list[Location]:
        """What else `open` may read."""
        return []

    def afresh(self) -> Location:
        """It asks the store each time, whatever a listing has said."""
        return replace(self, listing=None) if self.listing else self

    def list_tree(self) -> None:
        """Adds all that lies under this folder to its listing, if it has one."""
        if self.listing:
            self.listing.add(self.filesystem, Request(self.path, is_recursive=True))

    def info(self) -> fs.FileInfo:
        if self.listing:
            return self.listing.info(self.filesystem, self.path)
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def children(self) -> list[Location]:
        """What this folder holds, by name; nothing if it does not exist."""
        if self.listing:
            return list(map(self.at, self.listing.children(self.filesystem, self.path)))
        infos = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [self.at(path) for path in sorted(info.path for info in infos)]

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def make_folder(self) -> None:
        # Object stores have no folders to make, and may forbid the attempt on a bucket.
        if self.is_local:
            os.makedirs(self.path, exist_ok=True)
        elif not self._is_object:
            self.filesystem.create_dir(self.path)

    def write_bytes(self, content: bytes) -> None:
        """Writes the file whole or not at all."""
        if self._is_object:  # which appears only once it is complete
            self._write(content)
            return
        draft = self.draft()
        try:
            draft._write(content)
            draft.move_to(self)
        finally:
            draft.delete()

    def _write(self, content: bytes) -> None:
        if not self.is_local:
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(content)
            return
        with open(self.path, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def draft(self) -> Location:
        """A hidden, unused name beside this one, to write to and then move from."""
        self.parent.make_folder()
        return self.parent / f".{self.name}.{uuid.uuid4().hex[:8]}.draft"

    @property
    def drafted_name(self) -> str | None:
        """The name that this was to get, if it is a draft that a kill has left."""
        match = _DRAFT.fullmatch(self.name)
        return match[1] if match else None

    def resolved(self) -> Location:
        """Without symbolic links."""
        return self.at(os.path.realpath(self.path)) if self.is_local else self

    def move_to(self, target: Location) -> None:
        self.filesystem.move(self.path, target.path)

    def delete(self) -> None:
        if self.is_folder():
            self.filesystem.delete_dir(self.path)
        elif self.exists():
            self.filesystem.delete_file(self.path)


def looked_up(files: Sequence[Location]) -> list[Location]:
    """The same files. Those in an object store know what it says of them now, and keep to that.

    Files that one request has listed, or that are many in one folder, are listed together.
    """
    listings: dict[tuple[str, ...], Listing] = {}
    folders: Counter[tuple[Location, Request, bool]] = Counter()
    found = list(files)
    for at, file in enumerate(files):
        if file.is_local or file.stored_in is not file or not file._is_object:
            continue
        listing = listings.setdefault((file.scheme, file.authority, file.options), Listing())
        found[at] = replace(file, listing=listing)
        earlier = file.listing.request_for(file.path) if file.listing else None
        request = earlier or Request(posixpath.dirname(file.path), is_recursive=False)
        folders[found[at].at(request.folder), request, earlier is not None] += 1

    def add(folder: Location, request: Request) -> None:
        assert folder.listing
        with suppress(OSError):  # a user who may read files need not be allowed to list them
            folder.listing.add(folder.filesystem, request)

    # A folder that was never listed may hold millions of other files.
    worth_listing = [
        (folder, request)
        for (folder, request, was_listed), count in folders.items()
        if count > (1 if was_listed else REQUESTS_AT_ONCE)
    ]
    at_once(lambda each: add(*each), worth_listing)
    unknown = [file for file in found if file.listing and not file.listing.knows(file.path)]
    with suppress(OSError):  # which whatever reads the file reports
        at_once(Location.info, unknown)
    return found


def at_once(ask: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """For work that mostly waits for a store."""
    return list(tasks_in_threads(ask, items, REQUESTS_AT_ONCE, ahead=sys.maxsize))
