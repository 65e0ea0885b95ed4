"""How a file packs its content: compression, UTF-16, and lines that end in CR alone."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ranking.core.errors import DataError
from ranking.core.system.storage import Location

HEAD_BYTES = (1 << 20) + 8
_LEAST_HEAD_BYTES = 64 << 10  # enough to detect a format, where damage follows
_UTF16_PROBE_BYTES = 64
_SIGNATURE_BYTES = 512  # tar's lies furthest in
_UNPACKING_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeError, pa.ArrowException)
_SIGNATURES = {
    "gzip": rb"\x1f\x8b\x08",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a skippable frame
    "bzip2": rb"BZh",
    "xz": rb"\xfd7zXZ\x00",
}
_OPENERS: dict[str, Callable[[Any], Any]] = {
    "gzip": lambda file: gzip.GzipFile(fileobj=file, mode="rb"),
    "zstd": lambda file: pa.CompressedInputStream(file, "zstd"),
    "bzip2": bz2.BZ2File,
    "xz": lzma.LZMAFile,
    "zlib": lambda file: pa.CompressedInputStream(file, "gzip"),  # Arrow's takes both headers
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
    if not is_content(head):
        packing = Packing(_compression_of(head) or _zlib_if_it_inflates(head, is_content))
    if packing.compression:
        head = _unpacked_head(file, packing)
    if is_content(head):
        return head, packing
    if codec := _utf16_codec_of(head):
        packing = replace(packing, utf16=codec)
        head = _unpacked_head(file, packing)
    if b"\r" in head and b"\n" not in head.rstrip():
        return head.replace(b"\r", b"\n"), replace(packing, bare_returns=True)
    return head, packing


def read_signature(file: Location) -> tuple[bytes, Packing]:
    """Like `read_head`, but just enough to know a binary format by, and so much quicker."""
    with file.open() as stream:
        start = stream.read(_SIGNATURE_BYTES)
    packing = Packing(_compression_of(start))
    if not packing.compression:
        return start, packing
    with closing(unpack(file, packing, _SIGNATURE_BYTES)) as blocks:
        return next(blocks, b""), packing


def unpack(file: Location, packing: Packing, block_bytes: int) -> Generator[bytes, None, None]:
    """The whole content. Text comes as UTF-8, with LF in each line's end."""
    with file.open() as packed:
        stream = packed
        if packing.compression:
            stream = _OPENERS[packing.compression](stream)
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
    return next((name for name, start in _SIGNATURES.items() if re.match(start, head)), None)


def _zlib_if_it_inflates(head: bytes, is_content: Callable[[bytes], bool]) -> str | None:
    """Its signature is too weak to go by: text may start with `x^`, and even inflate for a bit."""
    inflater = zlib.decompressobj()
    try:
        start = inflater.decompress(head, _SIGNATURE_BYTES)
        if is_content(start):
            return "zlib"
        rest = inflater.decompress(inflater.unconsumed_tail, _LEAST_HEAD_BYTES)
    except zlib.error:
        return None
    is_sound = inflater.eof or (len(rest) == _LEAST_HEAD_BYTES and not head.isascii())
    return "zlib" if is_sound else None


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
