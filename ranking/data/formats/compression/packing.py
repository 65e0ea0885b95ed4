"""How a file packs its content: compression, UTF-16, and lines that end in CR alone."""

import bz2
import codecs
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ranking.core.errors import DataError
from ranking.core.system.storage import Location

HEAD_BYTES = (1 << 20) + 8
_LEAST_HEAD_BYTES = 64 << 10  # enough to detect a format, where damage follows
_UTF16_PROBE_BYTES = 64
_UNPACKING_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeError, pa.ArrowException)
# Each one's signature, and how to open it.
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


def read_head(file: Location, is_content: Callable[[bytes], bool]) -> tuple[bytes, Packing]:
    """The first HEAD_BYTES of the content, and how the file packs it.

    `is_content` knows a binary format whose first bytes may look like any signature, or like text.
    """
    with file.open() as stream:
        head = stream.read(HEAD_BYTES)
    packing = Packing()
    if not is_content(head) and (compression := _compression_of(head)):
        packing = Packing(compression)
        head = _unpacked_head(file, packing)
    if is_content(head):
        return head, packing
    if codec := _utf16_codec_of(head):
        packing = replace(packing, utf16=codec)
        head = _unpacked_head(file, packing)
    if b"\r" in head and b"\n" not in head.rstrip():
        return head.replace(b"\r", b"\n"), replace(packing, bare_returns=True)
    return head, packing


def unpack(file: Location, packing: Packing, block_bytes: int) -> Iterator[bytes]:
    """The whole content. Text comes as UTF-8, with LF in each line's end."""
    with file.open() as packed:
        stream = packed
        if packing.compression:
            _, decompressing = _COMPRESSIONS[packing.compression]
            stream = decompressing(stream)
        if packing.utf16:
            stream = pa.transcoding_input_stream(pa.input_stream(stream), packing.utf16, "utf-8")
        try:
            while block := stream.read(block_bytes):
                yield block.replace(b"\r", b"\n") if packing.bare_returns else block
        except _UNPACKING_ERRORS as error:
            cause = f"the {packing} data is cut short or damaged ({error})"
            raise damaged(file, f"near byte {packed.tell()}: {cause}") from None


def damaged(file: Location, cause: object) -> DataError:
    return DataError(f"{file}, {cause}.\nCopy or download the file again.")


def _compression_of(head: bytes) -> str | None:
    for name, (signature, _) in _COMPRESSIONS.items():
        if head.startswith(signature):
            return name
    return None


def _utf16_codec_of(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a byte order mark, ASCII shows as a zero in every other byte.
    start = head[:_UTF16_PROBE_BYTES]
    if len(start) < _UTF16_PROBE_BYTES or any(start[0::2]) == any(start[1::2]):
        return None
    return "utf-16-le" if start[0] else "utf-16-be"


def _unpacked_head(file: Location, packing: Packing) -> bytes:
    head = bytearray()
    try:
        for block in unpack(file, packing, 4096):
            head += block
            if len(head) >= HEAD_BYTES:
                break
    except DataError:
        if len(head) < _LEAST_HEAD_BYTES:  # else the scan reports it, if it gets that far
            raise
    return bytes(head[:HEAD_BYTES])
