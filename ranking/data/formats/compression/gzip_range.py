"""Reads a range of a gzip file from a seek point, with ISA-L: three times as fast as zlib."""

import functools
from typing import BinaryIO

import numpy as np

from ranking.data.formats.compression.gzip_index import DamagedGzipError

_READ_BYTES = 512 << 10
_TRAILER_BYTES = 8  # a member's checksum and size
_EMPTY_FIXED_BLOCK = "0" + "10" + "0000000"


def inflate_range(
    file: BinaryIO, windows: BinaryIO, points: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """Bytes `start` to `stop` of the content. `windows` and `points` are from `inflate_all`."""
    from isal import igzip, igzip_lib, isal_zlib  # here, as scripts/check-gpu does without it

    before = np.searchsorted(points[:, 0], start, "right") - 1
    after = np.searchsorted(points[:, 0], stop)
    offset, position, unread_bits, window_offset, window_size = points[before].tolist()
    windows.seek(window_offset)
    packed_window = windows.read(window_size)
    if unread_bits:
        position -= 1
    file.seek(position)
    # In one request, where a later point shows how far the range can reach.
    packed = file.read(int(points[after, 1]) - position if after < len(points) else _READ_BYTES)
    try:
        window = isal_zlib.decompress(packed_window)
        content = _inflate(_byte_aligned(packed, unread_bits), file, window, stop - offset)
    except (igzip_lib.IsalError, igzip.BadGzipFile, EOFError) as error:  # type: ignore[misc]
        cause = f"the gzip data is cut short or damaged ({error})"
        raise DamagedGzipError(f"after byte {position}: {cause}") from None
    if len(content) < stop - offset:
        raise DamagedGzipError(f"byte {file.tell()}: the gzip data ends early")
    return np.frombuffer(content, np.uint8)[start - offset :]


def _inflate(packed: bytes, rest: BinaryIO, window: bytes, size: int) -> bytes:
    """Up to `size` bytes, from deflate blocks that begin in `packed` and go on in `rest`."""
    from isal import igzip, igzip_lib

    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE, zdict=window)
    content = inflater.decompress(packed, size)
    while len(content) < size and not inflater.eof and (packed := rest.read(_READ_BYTES)):
        content += inflater.decompress(packed, size - len(content))
    if len(content) < size and inflater.eof:  # the range goes on in the file's later members
        rest.seek(rest.tell() - len(inflater.unused_data))
        rest.read(_TRAILER_BYTES)
        content += igzip.GzipFile(fileobj=rest, mode="rb").read(size - len(content))
    return content


def _byte_aligned(packed: bytes, unread_bits: int) -> bytes:
    """For a block that starts in the last `unread_bits` of the first byte, which ISA-L cannot do.

    The bits before the block are replaced with empty blocks that end on the same bit.
    """
    if not (unread_bits and packed):
        return packed
    used_bits = 8 - unread_bits
    preface = _preface(used_bits)
    shared = preface[-1] | (packed[0] >> used_bits << used_bits)
    return b"".join([preface[:-1], bytes([shared]), memoryview(packed)[1:]])


def _number(value: int, width: int) -> str:
    return f"{value:0{width}b}"[::-1]


def _empty_dynamic_block(listed: int) -> str:
    """Its bits in stream order (RFC 1951, 3.2.7). Listing 18 or 19 lengths makes it even or odd."""
    header = "0" + _number(2, 2) + _number(0, 5) + _number(1, 5) + _number(listed - 4, 4)
    # Code lengths are spelled with two codes: "0" for a length of 1, and "1" for a run of zeros.
    spelling = "".join(_number(place in (2, 17), 3) for place in range(listed))
    zeros = "".join("1" + _number(run - 11, 7) for run in (138, 117))
    literals, distances, end_of_block = "0" + zeros + "0", "00", "1"
    return header + spelling + literals + distances + end_of_block


@functools.cache
def _preface(used_bits: int) -> bytes:
    """Empty blocks, whose last byte has this many bits, from 1 to 7."""
    blocks = (_empty_dynamic_block(n) + _EMPTY_FIXED_BLOCK * k for n in (18, 19) for k in range(4))
    bits = next(bits for bits in blocks if len(bits) % 8 == used_bits)
    return int(bits[::-1], 2).to_bytes(len(bits) // 8 + 1, "little")
