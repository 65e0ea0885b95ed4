"""A tar archive, plain or compressed.

It has no table of contents, so listing a compressed one unpacks all of it. That happens once: the
pass leaves the list in the cache, beside what it takes to read any range of the content.
"""

import posixpath
import re
import tarfile
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.archives.names import member_name
from ranking.data.formats.archives.ranges import cached_index, file_of, part_of
from ranking.data.formats.compression.content import Content
from ranking.data.formats.compression.packing import Packing, damaged


def is_tar(start: bytes) -> bool:
    return re.match(rb".{257}ustar(\x00|  \x00)", start, re.DOTALL) is not None


class TarContents:
    def __init__(self, content: Content) -> None:
        index = cached_index(content.file, content.sidecar, lambda: _index(content))
        self._content = content
        self._seek_points = np.array(index["seek_points"], np.int64)
        self._offsets = {name: offset for name, (offset, _) in index["members"].items()}
        self.sizes = {name: size for name, (_, size) in index["members"].items()}

    def open(self, name: str, sidecar: Location) -> pa.NativeFile:
        """The archive's own sidecar serves all its members."""
        content, first = self._content, self._offsets[name]
        if first is None:
            raise DataError(
                f"{content.file / name} is a sparse file, or a link to no file in the archive.\n"
                "Unpack the archive (tar -xf FILE), and give the files in it."
            )
        if content.packing == Packing():
            return part_of(content.file, first, self.sizes[name])
        return file_of(
            lambda start, stop: content.read(first + start, first + stop, self._seek_points),
            self.sizes[name],
        )


def _index(content: Content) -> dict[str, Any]:
    seek_points: list[list[int]] = []
    if content.packing == Packing():
        with content.file.open() as stream:
            members, end = _list(content.file, stream)
    else:
        with closing(content.blocks(seek_points, whole=True)) as blocks:
            members, end = _list(content.file, _ForwardFile(blocks))
            for _ in blocks:
                pass  # the checksum comes last
    # tarfile takes a damaged or absent header for the end, and so would drop members unnoticed.
    marker = content.read(end, end + tarfile.BLOCKSIZE, np.array(seek_points, np.int64))
    if len(marker) < tarfile.BLOCKSIZE or marker.any():
        raise damaged(content.file, f"byte {end}: the tar archive is cut short or damaged")
    return {"members": _places(members), "seek_points": seek_points}


def _list(file: Location, stream: Any) -> tuple[list[tarfile.TarInfo], int]:
    """The members, and where the last one ends."""
    try:
        with tarfile.open(fileobj=stream, mode="r:", errors="replace") as archive:
            return archive.getmembers(), archive.offset
    except (tarfile.TarError, ValueError) as error:
        cause = f"the tar archive is cut short or damaged ({error})"
        raise damaged(file, f"near byte {stream.tell()}: {cause}") from None


def _places(members: list[tarfile.TarInfo]) -> dict[str, tuple[int | None, int]]:
    """Each file's offset and size. The offset is None where its bytes are not there as they are."""
    places: dict[str, tuple[int | None, int]] = {}
    for member in members:
        if member.isfile():
            offset = None if member.issparse() else member.offset_data
            places[member_name(member.name)] = offset, member.size
    for link in members:
        if link.islnk() or link.issym():
            folder = posixpath.dirname(link.name) if link.issym() else ""
            target = member_name(posixpath.join(folder, link.linkname))
            places[member_name(link.name)] = places.get(target, (None, 0))
    return places


class _ForwardFile:
    """For tarfile, whose own stream mode skips a member 10 kB at a time."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._buffer, self._buffer_start, self._position = b"", 0, 0

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("a member has a negative size")
        self._position = position

    def read(self, count: int) -> bytes:
        while self._buffer_start + len(self._buffer) < self._position + count:
            block = next(self._blocks, None)
            if block is None:
                break
            passed = min(len(self._buffer), self._position - self._buffer_start)
            self._buffer = self._buffer[passed:] + block
            self._buffer_start += passed
        first = self._position - self._buffer_start
        data = self._buffer[first : first + count]
        self._position += len(data)
        return data
