"""Lets ISA-L start at a deflate block in the middle of a byte, for which it has no call.

The bits before the block are replaced with empty blocks that end on the same bit.
"""

import functools

_EMPTY_FIXED_BLOCK = "0" + "10" + "0000000"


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


def inflate_within_member(
    packed: bytes, bits: int, packed_window: bytes, size: int
) -> bytes | None:
    """`size` bytes from the block that starts with the last `bits` bits of `packed[0]`, if any.

    None if the data ends or is damaged before that.
    """
    from isal import igzip_lib, isal_zlib  # not needed until a gzip file is read

    if bits and packed:
        preface = _preface(8 - bits)
        shared = preface[-1] | packed[0] >> (8 - bits) << (8 - bits)
        packed = b"".join([preface[:-1], bytes([shared]), memoryview(packed)[1:]])
    try:
        window = isal_zlib.decompress(packed_window)
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE, zdict=window)
        content = inflater.decompress(packed, size)
    except igzip_lib.IsalError:  # type: ignore[misc]  # its stub declares no class
        return None
    return content if len(content) == size else None
