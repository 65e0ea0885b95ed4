"""A file's bytes, unpacked: read through once by the scan, and then by range."""

import bz2
import codecs
import gzip
import lzma
import shutil
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from ranking.core.errors import ConfigError, DataError
from ranking.core.system.storage import Location
from ranking.data.formats.compression.inflate import DamagedGzipError, inflate_all, inflate_range
from ranking.data.formats.tfrecord.framing import starts_with_record

HEAD_BYTES = (1 << 20) + 8
_READ_BYTES = 1 << 20
_EXPECTED_COMPRESSION = 4
_UNPACKING_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeError, pa.ArrowException)
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (b"\x1f\x8b\x08", lambda file: gzip.GzipFile(fileobj=file, mode="rb")),
    "zstd": (b"\x28\xb5\x2f\xfd", lambda file: pa.CompressedInputStream(file, "zstd")),
    "bzip2": (b"BZh", bz2.BZ2File),
    "xz": (b"\xfd7zXZ\x00", lzma.LZMAFile),
}


@dataclass(frozen=True)
class Packing:
    compression: str | None = None
    utf16: str | None = None  # the codec's name
    bare_returns: bool = False  # lines end in CR alone

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.compression, self.utf16 and "UTF-16")))


def read_head(file: Location) -> tuple[bytes, Packing]:
    """The first HEAD_BYTES of the content, and how the file packs it."""
    with file.open() as stream:
        head = stream.read(HEAD_BYTES)
    packing = Packing()
    if not starts_with_record(head):  # whose length can look like any signature
        names = (name for name, (magic, _) in _COMPRESSIONS.items() if head.startswith(magic))
        packing = Packing(next(names, None))
    if packing.compression:
        head = _unpacked_head(file, packing)
    if starts_with_record(head):
        return head, packing
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        packing = Packing(packing.compression, "utf-16")
    elif len(head) >= 64 and (not any(head[1:64:2]) or not any(head[:64:2])) and any(head[:64]):
        packing = Packing(packing.compression, "utf-16-le" if head[0] else "utf-16-be")
    if packing.utf16:
        head = _unpacked_head(file, packing)
    if b"\r" in head and b"\n" not in head.rstrip():
        return head.replace(b"\r", b"\n"), Packing(packing.compression, packing.utf16, True)
    return head, packing


def _unpacked_head(file: Location, packing: Packing) -> bytes:
    head = bytearray()
    try:
        for block in _unpack(file, packing, 4096):
            head += block
            if len(head) >= HEAD_BYTES:
                break
    except DataError:
        if len(head) < _READ_BYTES // 16:  # else the scan reports it, if it gets that far
            raise
    return bytes(head[:HEAD_BYTES])


def _unpack(file: Location, packing: Packing, size: int) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(packing.utf16)() if packing.utf16 else None
    with file.open() as packed:
        stream = _COMPRESSIONS[packing.compression][1](packed) if packing.compression else packed
        try:
            while block := stream.read(size):
                block = decoder.decode(block).encode() if decoder else block
                yield block.replace(b"\r", b"\n") if packing.bare_returns else block
            if decoder:
                decoder.decode(b"", final=True)
        except _UNPACKING_ERRORS as error:
            cause = f"the {packing} data is cut short or damaged ({error})"
            raise _damaged(file, f"near byte {packed.tell()}: {cause}") from None


def _damaged(file: Location, cause: object) -> DataError:
    return DataError(f"{file}, {cause}.\nCopy or download the file again.")


@dataclass(frozen=True)
class Content:
    """`sidecar`, in the cache, holds gzip's seek windows, or a copy of what cannot be sought."""

    file: Location
    packing: Packing
    sidecar: Location

    def is_ready(self) -> bool:
        return self.packing == Packing() or self.sidecar.exists()

    def blocks(self, seek_points: list[list[int]], whole: bool) -> Generator[bytes, None, None]:
        """`whole` says that the caller means to read to the end."""
        if self.packing == Packing():
            yield from _unpack(self.file, self.packing, 4 * _READ_BYTES)
        elif self.packing == Packing("gzip"):
            with self.file.open() as file, writing_sidecar(self.sidecar, 0, whole) as windows:
                try:
                    yield from inflate_all(file, windows, seek_points)
                except DamagedGzipError as error:
                    raise _damaged(self.file, error) from None
        else:
            growth = _EXPECTED_COMPRESSION if self.packing.compression else 1
            expected_bytes = whole * growth * self.file.info().size
            with writing_sidecar(self.sidecar, expected_bytes, whole) as copy:
                for block in _unpack(self.file, self.packing, _READ_BYTES):
                    copy.write(block)
                    yield block

    def read(self, start: int, stop: int, seek_points: np.ndarray) -> np.ndarray:
        if self.packing == Packing("gzip"):
            with self.file.open() as file, self.sidecar.open() as windows:
                try:
                    return inflate_range(file, windows, seek_points, start, stop)
                except DamagedGzipError as error:
                    raise _damaged(self.file, error) from None
        with (self.file if self.packing == Packing() else self.sidecar).open() as file:
            file.seek(min(start, file.size()))
            return np.frombuffer(file.read_buffer(stop - start), np.uint8)


@contextmanager
def writing_sidecar(
    sidecar: Location, expected_bytes: int = 0, whole: bool = True
) -> Iterator[BinaryIO]:
    """The file appears when the block ends, or when the generator around it is closed early.

    Unless the data is wanted `whole`, it also outlasts damage, which may lie past the wanted rows.
    """
    endings = (GeneratorExit,) if whole else (GeneratorExit, DataError)
    draft = sidecar.draft()
    if sidecar.is_local and (free := shutil.disk_usage(sidecar.parent.path).free) < expected_bytes:
        raise ConfigError(
            f"unpacking the data needs about {expected_bytes / 2**30:.1f} GiB, and "
            f"{sidecar.parent} has {free / 2**30:.1f} GiB free. "
            "Set data.cache_dir to a larger disk."
        )
    try:
        with draft.filesystem.open_output_stream(draft.path, compression=None) as stream:
            try:
                yield stream
            except endings:
                stream.close()
                draft.move_to(sidecar)
                raise
        draft.move_to(sidecar)
    finally:
        draft.delete()
