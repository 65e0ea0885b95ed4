"""TFRecord framing: length (8 bytes), its checksum (4), the record, its checksum (4)."""

from typing import Any

import numpy as np

from ranking.core.kernels.intrinsics import WORD_BYTES, crc_word, has_crc_word, load_word
from ranking.core.kernels.jit import kernel
from ranking.data.formats.records import FramingError

HEADER_BYTES, FOOTER_BYTES = 12, 4
MAX_RECORD_BYTES = 64 << 20

# What can be wrong with a record.
GOOD, BAD_CHECKSUM, CUT_SHORT, TOO_LONG, MALFORMED = range(5)


def _crc_tables() -> np.ndarray:
    """Table k gives the CRC32C remainder of a byte followed by k zero bytes."""
    remainders = np.arange(256, dtype=np.uint32)
    tables = []
    for _ in range(8):
        for _ in range(8):
            remainders = (remainders >> 1) ^ (remainders & 1) * np.uint32(0x82F63B78)
        tables.append(remainders)
    return np.stack(tables)


_CRC = _crc_tables()


@kernel(forceinline=True)
def read_uint32(data: np.ndarray, position: int) -> int:
    value: Any = 0
    for byte in range(4):
        value |= np.int64(data[np.uintp(position + byte)]) << 8 * byte
    return value


@kernel()
def crc_word_by_table(crc: int, word: np.uint64) -> int:
    """For processors without the instruction."""
    bits = np.int64(word) ^ crc
    result: Any = 0
    for byte in range(WORD_BYTES):
        result ^= np.int64(_CRC[7 - byte, bits >> 8 * byte & 255])
    return result


# A checksum library would cost a Python call for every record.
@kernel()
def masked_crc(data: np.ndarray, start: int, stop: int) -> int:
    """TFRecord's checksum: CRC32C, rotated and offset."""
    crc: Any = 0xFFFFFFFF
    while start + WORD_BYTES <= stop:
        word = load_word(data, start)
        crc = crc_word(crc, word) if has_crc_word() else crc_word_by_table(crc, word)
        start += WORD_BYTES
    for position in range(start, stop):
        crc = crc >> 8 ^ np.int64(_CRC[0, (crc ^ np.int64(data[position])) & 255])
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@kernel()
def record_offsets(data: np.ndarray) -> tuple[np.ndarray, int]:
    """Where the whole records start and the last one ends, and what stopped the walk."""
    offsets = np.empty(len(data) // (HEADER_BYTES + FOOTER_BYTES) + 1, np.int64)
    position, count, code = 0, 0, GOOD
    while position < len(data):
        if position + HEADER_BYTES > len(data):
            code = CUT_SHORT
            break
        size = read_uint32(data, position)
        if masked_crc(data, position, position + 8) != read_uint32(data, position + 8):
            code = BAD_CHECKSUM
        elif read_uint32(data, position + 4) or size > MAX_RECORD_BYTES:
            code = TOO_LONG
        elif position + HEADER_BYTES + size + FOOTER_BYTES > len(data):
            code = CUT_SHORT
        if code != GOOD:
            break
        offsets[count] = position
        count += 1
        position += HEADER_BYTES + size + FOOTER_BYTES
    offsets[count] = position
    return offsets[: count + 1], code


def whole_records(data: bytes) -> int:
    offsets, code = record_offsets(np.frombuffer(data, np.uint8))
    if not offsets[-1] and code == BAD_CHECKSUM:
        raise FramingError("the checksum of the record's length is wrong, so the file is damaged")
    if not offsets[-1] and code == TOO_LONG:
        raise FramingError(f"the record is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB")
    return int(offsets[-1])


def starts_with_record(head: bytes) -> bool:
    data = np.frombuffer(head, np.uint8)
    return len(data) >= HEADER_BYTES and masked_crc(data, 0, 8) == read_uint32(data, 8)
