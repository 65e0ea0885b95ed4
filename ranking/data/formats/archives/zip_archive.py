"""A zip archive.

A member is gone through once, when it is first opened. That verifies its checksum, and leaves in
the cache what it takes to read any range: seek points if it is deflated, nothing if it is stored,
and otherwise a copy.
"""

import functools
import lzma
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.archives.names import member_name
from ranking.data.formats.archives.ranges import cached_index, file_of, part_of
from ranking.data.formats.compression.content import writing_sidecar
from ranking.data.formats.compression.gzip_index import DamagedGzipError, inflate_all
from ranking.data.formats.compression.gzip_range import inflate_range

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the sizes of a member's name and extra field
_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(7)
_READ_BYTES = 1 << 20
_ENCRYPTED = 1
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DAMAGE = (zipfile.BadZipFile, DamagedGzipError, zlib.error, lzma.LZMAError, EOFError, struct.error)


def is_zip(start: bytes) -> bool:
    return re.match(rb"PK\x03\x04|PK\x05\x06", start) is not None


def data_offset(stream: pa.NativeFile, member: zipfile.ZipInfo) -> int:
    sizes = _LOCAL_HEADER.unpack(stream.read_at(_LOCAL_HEADER.size, member.header_offset))
    return member.header_offset + _LOCAL_HEADER.size + int(sum(sizes))


class ZipContents:
    def __init__(self, file: Location) -> None:
        with file.open() as stream, _blaming(file):
            listed = zipfile.ZipFile(stream).infolist()
        self._file = file
        self._members = {
            member_name(each.filename): each
            for each in listed
            if not each.filename.endswith(("/", "\\"))
        }
        self.sizes = {name: member.file_size for name, member in self._members.items()}
        self._indexed = functools.cache(self._load_index)

    def open(self, name: str, sidecar: Location) -> pa.NativeFile:
        member = self._members[name]
        offset, seek_points = self._indexed(name, sidecar)
        if member.compress_type == zipfile.ZIP_STORED:
            return part_of(self._file, offset, member.file_size)
        if member.compress_type != zipfile.ZIP_DEFLATED:
            return sidecar.open()

        def read(start: int, stop: int) -> np.ndarray:
            with (
                self._as_gzip(member, offset) as packed,
                sidecar.open() as windows,
                _blaming(self._file / name),
            ):
                return inflate_range(packed, windows, seek_points, start, stop)

        return file_of(read, member.file_size)

    def _load_index(self, name: str, sidecar: Location) -> tuple[int, np.ndarray]:
        member, shown = self._members[name], self._file / name
        if member.flag_bits & _ENCRYPTED or member.compress_type not in _METHODS:
            method = zipfile.compressor_names.get(member.compress_type, "an unknown method")  # type: ignore[attr-defined]
            cause = "encrypted" if member.flag_bits & _ENCRYPTED else f"compressed with {method}"
            raise DataError(
                f"{shown} is {cause}, and cannot be read as it is.\n"
                "Unpack the archive (7z x FILE), and give the files in it."
            )
        with _blaming(shown):
            index = cached_index(shown, sidecar, lambda: self._go_through(member, sidecar))
        return index["offset"], np.array(index["seek_points"], np.int64)

    def _go_through(self, member: zipfile.ZipInfo, sidecar: Location) -> dict[str, Any]:
        seek_points: list[list[int]] = []
        with self._file.open() as stream, zipfile.ZipFile(stream).open(member) as unpacked:
            offset = data_offset(stream, member)
            blocks = _blocks(unpacked)
            if member.compress_type == zipfile.ZIP_STORED:
                size = sum(map(len, blocks))
            elif member.compress_type == zipfile.ZIP_DEFLATED:
                with self._as_gzip(member, offset) as packed, writing_sidecar(sidecar) as windows:
                    size = sum(map(len, inflate_all(packed, windows, seek_points)))
            else:
                with writing_sidecar(sidecar, member.file_size) as copy:
                    size = sum(map(copy.write, blocks))
        if size != member.file_size:
            raise zipfile.BadZipFile(f"it has {size:,} bytes of {member.file_size:,}")
        return {"offset": offset, "seek_points": seek_points}

    def _as_gzip(self, member: zipfile.ZipInfo, offset: int) -> pa.NativeFile:
        """Between a header and its checksum, a deflated member is a gzip file."""
        stream = self._file.open()
        trailer = struct.pack("<II", member.CRC, member.file_size % 2**32)
        first, end = len(_GZIP_HEADER), len(_GZIP_HEADER) + member.compress_size

        def read(start: int, stop: int) -> bytes:
            low, high = max(start, first), min(stop, end)
            body = stream.read_at(high - low, offset + low - first) if low < high else b""
            return (
                _GZIP_HEADER[start:stop] + body + trailer[max(0, start - end) : max(0, stop - end)]
            )

        return file_of(read, end + len(trailer), stream.close)


def _blocks(member: IO[bytes]) -> Iterator[bytes]:
    try:
        yield from iter(lambda: member.read(_READ_BYTES), b"")
    except OSError as error:  # as bzip2 reports damage
        raise zipfile.BadZipFile(error) from None


@contextmanager
def _blaming(file: Location) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, ValueError, NotImplementedError) as error:
        raise DataError(
            f"{file}: the zip archive is cut short or damaged ({error}).\n"
            "Copy or download the file again."
        ) from None
