"""An archive as a folder: `ARCHIVE/member` is a `Location`, which every format can read."""

import functools
import hashlib
import posixpath
import re
import uuid
from collections import defaultdict
from dataclasses import dataclass, field, fields, replace

import pyarrow as pa
from pyarrow import fs

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.archives.ranges import index_beside
from ranking.data.formats.archives.tar_archive import TarContents, is_tar
from ranking.data.formats.archives.zip_archive import ZipContents, is_zip
from ranking.data.formats.compression.content import Content
from ranking.data.formats.compression.packing import Packing, read_signature

# By these members, a zip is a format of its own: Office's, OpenDocument, or torch.save's.
_OF_ANOTHER_FORMAT = re.compile(r"\[Content_Types\]\.xml|xl/workbook\.\w+|mimetype|[^/]+/data\.pkl")


@dataclass(frozen=True)
class _Archive:
    """Small, as it travels to tasks. Each process lists it once, by `_listing`."""

    file: Location
    mtime_ns: int | None
    tar_packing: Packing | None  # None for a zip
    sidecar: Location
    # So that a process's next command looks at the cache again, which may have been deleted.
    visit: uuid.UUID = field(default_factory=uuid.uuid4)


@dataclass(frozen=True)
class _Listing:
    contents: ZipContents | TarContents
    folders: dict[str, set[str]]  # what each holds; the top one is ""


@functools.lru_cache(maxsize=256)
def _listing(archive: _Archive) -> _Listing:
    contents: ZipContents | TarContents
    if archive.tar_packing is None:
        contents = ZipContents(archive.file)
    else:
        contents = TarContents(Content(archive.file, archive.tar_packing, archive.sidecar))
    folders = defaultdict(set, {"": set[str]()})
    for path in contents.sizes:
        while path:
            path, name = posixpath.split(path)
            folders[path].add(name)
    return _Listing(contents, dict(folders))


@dataclass(frozen=True, kw_only=True)
class Member(Location):
    """A file or folder within an archive, or the archive as a folder. It can only be read."""

    archive: _Archive = field(compare=False, repr=False)

    def at(self, path: str) -> Location:
        is_within = f"{path}/".startswith(f"{self.archive.file.path}/")
        return replace(self, path=path) if is_within else self.archive.file.at(path)

    @property
    def is_local(self) -> bool:
        return False  # the operating system knows no such path

    @property
    def stored_in(self) -> Location:
        return self.archive.file

    @property
    def cache_files(self) -> list[Location]:
        return [self._sidecar, index_beside(self._sidecar)]

    def info(self) -> fs.FileInfo:
        listing = _listing(self.archive)
        if self._inner in listing.folders:
            return fs.FileInfo(self.path, fs.FileType.Directory)
        size = listing.contents.sizes.get(self._inner)
        if size is None:
            return fs.FileInfo(self.path, fs.FileType.NotFound)
        return fs.FileInfo(self.path, fs.FileType.File, size=size, mtime_ns=self.archive.mtime_ns)

    def children(self) -> list[Location]:
        return [self / name for name in sorted(_listing(self.archive).folders.get(self._inner, ()))]

    def all_files(self) -> list[Location]:
        """Of the whole archive."""
        top = self.at(self.archive.file.path)
        return [top / name for name in _listing(self.archive).contents.sizes]

    def open(self) -> pa.NativeFile:
        contents = _listing(self.archive).contents
        if self._inner not in contents.sizes:
            raise FileNotFoundError(f"{self.archive.file} has no file {self._inner}")
        return contents.open(self._inner, self._sidecar)

    @property
    def _inner(self) -> str:
        return self.path[len(self.archive.file.path) + 1 :]

    @property
    def _sidecar(self) -> Location:
        """Named by a digest: a member's name could lead anywhere."""
        shared = self.archive.sidecar
        if self.archive.tar_packing is not None:
            return shared
        return shared.parent / _digest(shared.name, self._inner)


def as_folder(file: Location, cache: Location) -> Member | None:
    """None unless its content shows an archive. One within another is not opened."""
    info = file.info()
    if isinstance(file, Member) or not info.is_file:
        return None
    try:
        start, packing = read_signature(file)
    except (OSError, DataError):
        return None  # and whatever reads it says why
    is_plain_zip = is_zip(start) and not packing.compression
    if not (is_plain_zip or is_tar(start)):
        return None
    sidecar = cache / _digest("archive", str(file), info.size, info.mtime_ns)
    archive = _Archive(file, info.mtime_ns, None if is_plain_zip else packing, sidecar)
    if is_plain_zip and any(map(_OF_ANOTHER_FORMAT.fullmatch, _listing(archive).contents.sizes)):
        return None
    place = {each.name: getattr(file.afresh(), each.name) for each in fields(file)}
    return Member(**place, archive=archive)


def _digest(*identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
