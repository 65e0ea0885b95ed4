"""A compiled hash table from the name of a feature, its key in a record, to its number."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ranking.core.kernels.intrinsics import WORD_BYTES, load_word
from ranking.core.kernels.jit import kernel
from ranking.data.formats.tfrecord.wire import FAILED


class Keys(NamedTuple):
    """Feature names, as the kernels take them."""

    text: np.ndarray
    offsets: np.ndarray
    tail: int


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
def is_key(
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
        if is_key(data, start, stop, keys, key_offsets, table[slot]):
            return table[slot]
        slot = (slot + 1) & (len(table) - 1)
    return FAILED
