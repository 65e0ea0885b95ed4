"""Where an array lies in a .npy or .npz file, so that any of its rows can be read alone."""

import math
import struct
import tokenize
import zipfile
import zlib
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.archives.zip_archive import data_offset

_AGAIN = "Copy or download the file again."
_HEADER_ERRORS = (ValueError, TypeError, SyntaxError, tokenize.TokenError)


@dataclass(frozen=True)
class StoredArray:
    file: Location
    member: str  # empty outside an archive
    offset: int
    dtype: np.dtype[np.generic]
    rows: int
    width: int
    by_column: bool
    checksums: tuple[int, int] | None = None  # in an archive: of the header, and of it and all rows

    def __str__(self) -> str:
        return _named(self.file, self.member)

    def byte_ranges(self, start: int, stop: int) -> list[range]:
        """Where these rows lie in the file."""
        firsts, count = [start * self.width], (stop - start) * self.width
        if self.by_column:
            firsts, count = list(range(start, self.width * self.rows, self.rows)), stop - start
        size = self.dtype.itemsize
        return [range(self.offset + at * size, self.offset + (at + count) * size) for at in firsts]

    def matrix(self, ranges: list[range], contents: list[np.ndarray]) -> np.ndarray:
        """[rows, width], from what was read of `byte_ranges`."""
        for wanted, content in zip(ranges, contents, strict=True):
            if len(content) < len(wanted):
                raise DataError(f"{self} is cut short before byte {wanted.stop}.\n{_AGAIN}")
        if self.by_column:
            return np.stack([content.view(self.dtype) for content in contents], axis=1)
        return contents[0].view(self.dtype).reshape(-1, self.width)

    def verify(self, checksum: int) -> None:
        if self.checksums and checksum != self.checksums[1]:
            raise DataError(f"{self}: its checksum is wrong, so it is damaged.\n{_AGAIN}")


def array_in(file: Location) -> StoredArray:
    with file.open() as stream:
        return _array_at(file, "", stream, 0, stream.size())


def arrays_in(archive: Location) -> dict[str, StoredArray]:
    """By name, without the extension."""
    with archive.open() as stream:
        try:
            members = zipfile.ZipFile(stream).infolist()
            return {m.filename.removesuffix(".npy"): _member(archive, stream, m) for m in members}
        except (
            zipfile.BadZipFile,
            NotImplementedError,
            struct.error,
            OSError,
            ValueError,
        ) as error:
            raise DataError(
                f"{archive}: the archive is cut short or damaged ({error}).\n{_AGAIN}"
            ) from None


def _member(archive: Location, stream: pa.NativeFile, member: zipfile.ZipInfo) -> StoredArray:
    if member.compress_type != zipfile.ZIP_STORED:
        raise DataError(
            f"{archive} is compressed, so its rows cannot be read by range.\n"
            "Save it with numpy.savez, not savez_compressed, or repack it with zip -0."
        )
    start = data_offset(stream, member)
    array = _array_at(archive, member.filename, stream, start, start + member.file_size)
    header = zlib.crc32(stream.read_at(array.offset - start, start))
    return array if array.by_column else replace(array, checksums=(header, member.CRC))


def _array_at(
    file: Location, member: str, stream: pa.NativeFile, start: int, stop: int
) -> StoredArray:
    name, formats = _named(file, member), np.lib.format
    stream.seek(start)
    try:
        is_first = formats.read_magic(stream) == (1, 0)
        read_header = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
    except _HEADER_ERRORS:
        raise DataError(
            f"{name}, byte {start}: it has no NumPy header, or a damaged one.\n{_AGAIN}"
        ) from None
    if dtype.kind not in "biuf" or len(shape) not in (1, 2) or 0 in shape[1:]:
        raise DataError(
            f"{name} holds {dtype} values of shape {list(shape)}; expected numbers of shape "
            "[rows] or [rows, columns].\nSave it as such. Pickled objects are never loaded."
        )
    offset, width = stream.tell(), math.prod(shape[1:])
    end = offset + shape[0] * width * dtype.itemsize
    if end != stop:
        fault = "cut short" if stop < end else "longer than its header says"
        raise DataError(
            f"{name} is {fault}: it ends at byte {stop}, and its {shape[0]} rows at byte {end}.\n"
            f"{_AGAIN}"
        )
    return StoredArray(file, member, offset, dtype, shape[0], width, is_fortran and width > 1)


def _named(file: Location, member: str) -> str:
    return f"{file}, member {member}" if member else str(file)
