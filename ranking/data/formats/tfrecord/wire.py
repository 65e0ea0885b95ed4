"""Compiled readers of protobuf's wire format."""

from typing import Any

import numpy as np

from ranking.core.kernels.intrinsics import (
    SPAN_BYTES,
    WORD_BYTES,
    bytes_below,
    load_word,
    lowest_one,
)
from ranking.core.kernels.jit import kernel

# A tag is a field's number << 3 | one of these.
VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5
FIRST_FIELD, SECOND_FIELD = 1 << 3 | SIZED, 2 << 3 | SIZED
FAILED = -1

_ONE = np.uint64(1)
_MOST_HEAD_BYTES = 5  # of a tag or a size, which have 32 bits


@kernel(inline="always")
def _varint(data: np.ndarray, position: int, stop: int) -> tuple[int, int]:
    """(value, next position); the position is FAILED if the number does not end in time."""
    value: Any = 0
    shift = 0
    while position < stop and shift < 70:
        byte = np.int64(data[np.uintp(position)])
        position += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, position
        shift += 7
    return 0, FAILED


@kernel(_nrt=False, forceinline=True)
def field_at(data: np.ndarray, position: int, stop: int) -> tuple[int, int, int]:
    """(tag, start, stop) of the field at `position`; the tag is FAILED if it is malformed."""
    if position + 2 <= stop:  # nearly all have a byte for the tag and a byte for the size
        tag, size = np.int64(data[np.uintp(position)]), np.int64(data[np.uintp(position + 1)])
        end = position + 2 + size
        if tag & 135 == SIZED and tag >= 8 and size < 128 and end <= stop:
            return int(tag), position + 2, int(end)
    return _any_field(data, position, stop)


@kernel(_nrt=False)
def _any_field(data: np.ndarray, position: int, stop: int) -> tuple[int, int, int]:
    tag, start = _varint(data, position, min(stop, position + _MOST_HEAD_BYTES))
    if start == FAILED or not 8 <= tag < 2**32:
        return FAILED, stop, stop
    wire, size = tag & 7, FAILED
    if wire == SIZED:
        size, start = _varint(data, start, min(stop, start + _MOST_HEAD_BYTES))
    elif wire == VARINT:
        size = _varint(data, start, stop)[1] - start
    elif wire == FIXED32 or wire == FIXED64:
        size = 4 if wire == FIXED32 else 8
    if start == FAILED or not 0 <= size <= stop - start:
        return FAILED, stop, stop
    return tag, start, start + size


@kernel(_nrt=False, forceinline=True)
def map_entry(data: np.ndarray, part: int, stop: int) -> tuple[int, int, int, int]:
    """The bounds of a map entry's key and value; the first is FAILED if it is malformed."""
    if part + 4 <= stop < part + 128 and data[np.uintp(part)] == FIRST_FIELD:  # the usual one
        after: Any = part + 2 + np.int64(data[np.uintp(part + 1)])
        if (
            after + 2 <= stop
            and data[np.uintp(after)] == SECOND_FIELD
            and data[np.uintp(after + 1)] == stop - after - 2
        ):
            return part + 2, after, after + 2, stop
    key_start, key_stop, value_start, value_stop = 0, 0, 0, 0
    while part < stop:
        tag, start, part = field_at(data, part, stop)
        if tag == FIRST_FIELD and not key_stop:
            key_start, key_stop = start, part
        elif tag == SECOND_FIELD and not value_stop:
            value_start, value_stop = start, part
        else:  # no writer puts more in an entry, and parsers differ on what it would mean
            return FAILED, 0, 0, 0
    return key_start, key_stop, value_start, value_stop


@kernel(_nrt=False, forceinline=True)
def read_varints(data: np.ndarray, start: int, stop: int, values: np.ndarray, end: int) -> int:
    """Appends them to `values[:end]`. Returns its new end, or FAILED."""
    while start < stop:
        if start + SPAN_BYTES + WORD_BYTES <= len(data):
            # With all their last bytes found at once, no number waits for the one before it.
            base, lasts = start, bytes_below(data, start, 128)
            lasts &= ~np.uint64(0) >> np.uint64(max(0, SPAN_BYTES - (stop - start)))
            while lasts:
                size = base + lowest_one(lasts) + 1 - start
                if size > 4:
                    break
                bits = np.int64(load_word(data, start)) & (1 << 8 * size) - 1
                bits = bits & 0x007F007F | bits >> 1 & 0x3F803F80
                values[np.uintp(end)] = bits & 0x3FFF | bits >> 2 & 0xFFFC000
                start, end, lasts = start + size, end + 1, lasts & lasts - _ONE
            if start > base:
                continue
        value, start = _varint(data, start, stop)
        if start == FAILED:
            return FAILED
        values[np.uintp(end)] = value
        end += 1
    return end
