"""The compiled decoder of `tf.train.Example` records, for any features."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ranking.core.kernels.intrinsics import (
    SPAN_BYTES,
    WORD_BYTES,
    bytes_below,
    load_word,
    lowest_one,
)
from ranking.core.kernels.jit import kernel
from ranking.data.formats.feature_spec import BYTES, FLOAT, INT64
from ranking.data.formats.records import BAD_CHECKSUM, GOOD, MALFORMED
from ranking.data.formats.tfrecord.framing import (
    FOOTER_BYTES,
    HEADER_BYTES,
    masked_crc,
    read_uint32,
)

ABSENT, NO_KIND = 0, 4  # besides BYTES, FLOAT and INT64: no such feature, and one without a list
MAX_FEATURES = 10_000

_VARINT, _FIXED64, SIZED, _FIXED32 = 0, 1, 2, 5
FAILED = -1
_ONE = np.uint64(1)


@dataclass(frozen=True)
class Examples:
    """N records of K features. A record whose code is not GOOD has no values."""

    codes: np.ndarray  # int8 [N]
    kinds: np.ndarray  # int8 [N, K]
    counts: np.ndarray  # int32 [N, K]
    values: np.ndarray  # int64, list after list: an integer, a float's bits, or start << 32 | size


class Keys(NamedTuple):
    """Feature names, as the kernels take them."""

    text: np.ndarray
    offsets: np.ndarray
    tail: int


def decode_examples(data: np.ndarray, offsets: np.ndarray, names: Sequence[str]) -> Examples:
    """Decodes the named features of the records between `offsets`, verifying checksums."""
    return _decode(data, offsets, names, stop_at_unknown=False)[0]


def feature_names(data: np.ndarray, offsets: np.ndarray, known: Sequence[str] = ()) -> list[str]:
    """`known`, then the other features of these records in order of appearance."""
    names = list(known)
    while len(names) <= MAX_FEATURES:
        _, (record, start, stop) = _decode(data, offsets, names, stop_at_unknown=True)
        if record == FAILED:
            break
        names.append(data[start:stop].tobytes().decode(errors="surrogateescape"))
        offsets = offsets[record:]
    return names


def _decode(
    data: np.ndarray, offsets: np.ndarray, names: Sequence[str], stop_at_unknown: bool
) -> tuple[Examples, tuple[int, int, int]]:
    records = len(offsets) - 1
    examples = Examples(
        np.zeros(records, np.int8),
        np.zeros((records, len(names)), np.int8),
        np.zeros((records, len(names)), np.int32),
        np.empty(offsets[-1] - offsets[0], np.int64),  # a value takes a byte or more
    )
    data = data.view()
    data.flags.writeable = False  # one array type, so one compilation
    keys, columns = keys_of(tuple(names)), vars(examples).values()
    return examples, _decode_records(data, offsets, *keys, stop_at_unknown, *columns)


@functools.lru_cache(maxsize=8)
def keys_of(names: tuple[str, ...]) -> Keys:
    keys = [name.encode(errors="surrogateescape") for name in names]
    text = np.frombuffer(b"".join(keys), np.uint8)
    return Keys(text, np.cumsum([0, *map(len, keys)]), _tail(keys))


def _tail(keys: Sequence[bytes]) -> int:
    """How many of their last bytes to hash. Names differ mostly at their ends."""
    tail, distinct = 4, len(set(keys))
    while 2 * len({(len(key), key[-tail:]) for key in keys}) < distinct:
        tail *= 2
    return tail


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
    tag, start = _varint(data, position, stop)
    if start == FAILED or not 8 <= tag < 2**32:
        return FAILED, stop, stop
    wire, size = tag & 7, FAILED
    if wire == SIZED:
        size, start = _varint(data, start, stop)
    elif wire == _VARINT:
        size = _varint(data, start, stop)[1] - start
    elif wire == _FIXED32 or wire == _FIXED64:
        size = 4 if wire == _FIXED32 else 8
    if start == FAILED or not 0 <= size <= stop - start:
        return FAILED, stop, stop
    return tag, start, start + size


@kernel(_nrt=False)
def _key_hash(data: np.ndarray, start: int, stop: int, tail: int) -> int:
    hashed: Any = stop - start
    for position in range(max(start, stop - tail), stop):
        hashed = hashed * 41 + np.int64(data[np.uintp(position)])
    return hashed


@kernel()
def key_table(keys: np.ndarray, key_offsets: np.ndarray, tail: int) -> np.ndarray:
    features = len(key_offsets) - 1
    size = 16
    while size < 8 * features:
        size *= 2
    table = np.full(size, FAILED, np.int64)
    for feature in range(features):
        slot = _key_hash(keys, key_offsets[feature], key_offsets[feature + 1], tail) & (size - 1)
        while table[slot] != FAILED:
            slot = (slot + 1) & (size - 1)
        table[slot] = feature
    return table


@kernel(_nrt=False, forceinline=True)
def _is_key(
    data: np.ndarray, start: int, stop: int, keys: np.ndarray, key_offsets: np.ndarray, key: int
) -> bool:
    first, size = key_offsets[np.uintp(key)], stop - start
    if key_offsets[np.uintp(key + 1)] - first != size:
        return False
    index = 0
    while size >= WORD_BYTES and index < size:
        at = min(index, size - WORD_BYTES)
        if load_word(data, start + at) != load_word(keys, first + at):
            return False
        index += WORD_BYTES
    while index < size and data[np.uintp(start + index)] == keys[np.uintp(first + index)]:
        index += 1
    return index >= size


@kernel(_nrt=False)
def find_key(
    data: np.ndarray,
    start: int,
    stop: int,
    keys: np.ndarray,
    key_offsets: np.ndarray,
    tail: int,
    table: np.ndarray,
) -> int:
    slot = _key_hash(data, start, stop, tail) & (len(table) - 1)
    while table[slot] != FAILED:
        if _is_key(data, start, stop, keys, key_offsets, table[slot]):
            return table[slot]
        slot = (slot + 1) & (len(table) - 1)
    return FAILED


@kernel(_nrt=False, forceinline=True)
def _read_varints(data: np.ndarray, start: int, stop: int, values: np.ndarray, end: int) -> int:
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


@kernel(_nrt=False, forceinline=True)
def _read_feature(
    data: np.ndarray, position: int, stop: int, values: np.ndarray, first: int
) -> tuple[int, int]:
    """Writes a `Feature` to `values[first:]`. Returns (kind or FAILED, number of values)."""
    kind, end = NO_KIND, first
    while position < stop:
        tag, item, position = field_at(data, position, stop)
        if tag == FAILED:
            return FAILED, 0
        if tag & 7 != SIZED or tag >> 3 > INT64:
            continue
        if tag >> 3 != kind:
            kind, end = tag >> 3, first
        while item < position:
            tag, start, item = field_at(data, item, position)
            if tag == FAILED:
                return FAILED, 0
            wire = tag & 7
            if tag >> 3 != 1:
                continue
            if kind == INT64 and (wire == SIZED or wire == _VARINT):
                end = _read_varints(data, start, item, values, end)
                if end == FAILED:
                    return FAILED, 0
            elif kind == FLOAT and (wire == SIZED or wire == _FIXED32):
                if (item - start) & 3:
                    return FAILED, 0
                while start < item:
                    values[np.uintp(end)] = read_uint32(data, start)
                    start, end = start + 4, end + 1
            elif kind == BYTES and wire == SIZED:
                values[np.uintp(end)] = start << 32 | item - start
                end += 1
    return kind, end - first


@kernel(_nrt=False, forceinline=True)
def map_entry(data: np.ndarray, part: int, stop: int) -> tuple[int, int, int, int]:
    """The bounds of a map entry's key and value; the first is FAILED if it is malformed."""
    if part + 4 <= stop < part + 128 and data[np.uintp(part)] == 8 | SIZED:  # the usual, short one
        after: Any = part + 2 + np.int64(data[np.uintp(part + 1)])
        if (
            after + 2 <= stop
            and data[np.uintp(after)] == 16 | SIZED
            and data[np.uintp(after + 1)] == stop - after - 2
        ):
            return part + 2, after, after + 2, stop
    key_start, key_stop, value_start, value_stop = 0, 0, 0, 0
    while part < stop:
        tag, start, part = field_at(data, part, stop)
        if tag == 8 | SIZED and not key_stop:
            key_start, key_stop = start, part
        elif tag == 16 | SIZED and not value_stop:
            value_start, value_stop = start, part
        else:  # no writer puts more in an entry, and parsers differ on what it would mean
            return FAILED, 0, 0, 0
    return key_start, key_stop, value_start, value_stop


@kernel(_nrt=False)
def _locate_features(
    data: np.ndarray,
    position: int,
    stop: int,
    keys: np.ndarray,
    key_offsets: np.ndarray,
    tail: int,
    table: np.ndarray,
    followers: np.ndarray,
    spans: np.ndarray,
) -> tuple[int, int, int]:
    """Fills `spans` [K, 2]. Returns a code, and the bounds of the first key not asked for.

    `followers` [K + 1] remembers which key came after each, and which came first. Writers mostly
    keep to one order, so that guess saves the hashing.
    """
    unknown_start, unknown_stop, previous = FAILED, FAILED, len(spans)
    while position < stop:
        tag, entry, position = field_at(data, position, stop)
        if tag == FAILED:
            return MALFORMED, FAILED, FAILED
        while tag == 8 | SIZED and entry < position:
            entry_tag, part, entry = field_at(data, entry, position)
            if entry_tag == FAILED:
                return MALFORMED, FAILED, FAILED
            if entry_tag != 8 | SIZED:
                continue
            key_start, key_stop, value_start, value_stop = map_entry(data, part, entry)
            if key_start == FAILED:
                return MALFORMED, FAILED, FAILED
            feature = followers[np.uintp(previous)]
            if feature == FAILED or not _is_key(
                data, key_start, key_stop, keys, key_offsets, feature
            ):
                feature = find_key(data, key_start, key_stop, keys, key_offsets, tail, table)
            if feature != FAILED:
                followers[np.uintp(previous)], previous = feature, feature
                spans[np.uintp(feature), 0], spans[np.uintp(feature), 1] = value_start, value_stop
            elif unknown_start == FAILED:
                unknown_start, unknown_stop = key_start, key_stop
    return GOOD, unknown_start, unknown_stop


@kernel()
def _decode_records(
    data: np.ndarray,
    offsets: np.ndarray,
    keys: np.ndarray,
    key_offsets: np.ndarray,
    tail: int,
    stop_at_unknown: bool,
    codes: np.ndarray,
    kinds: np.ndarray,
    counts: np.ndarray,
    values: np.ndarray,
) -> tuple[int, int, int]:
    """Returns the record and bounds of the unknown key that stopped it, or FAILED."""
    features = len(key_offsets) - 1
    table = key_table(keys, key_offsets, tail)
    spans = np.empty((features, 2), np.int64)
    followers = np.full(features + 1, FAILED, np.int64)
    filled = 0
    for record in range(len(codes)):
        start, stop = offsets[record] + HEADER_BYTES, offsets[record + 1] - FOOTER_BYTES
        if masked_crc(data, start, stop) != read_uint32(data, stop):
            codes[record] = BAD_CHECKSUM
            continue
        spans.fill(FAILED)
        code, key_start, key_stop = _locate_features(
            data, start, stop, keys, key_offsets, tail, table, followers, spans
        )
        if stop_at_unknown and key_start != FAILED:
            return record, key_start, key_stop
        end = filled
        for feature in range(features):
            if code == GOOD and spans[feature, 0] != FAILED:
                kind, count = _read_feature(data, spans[feature, 0], spans[feature, 1], values, end)
                kinds[record, feature], counts[record, feature] = kind, count
                end += count
                if kind == FAILED:
                    code = MALFORMED
        codes[record] = code
        if code == GOOD:
            filled = end
        else:
            kinds[record], counts[record] = ABSENT, 0
    return FAILED, 0, 0
