"""Compiled readers of the parts of one record: a `tf.train.Example` or `SequenceExample`.

A `SequenceExample` is an `Example`, there called its context, with a second map of feature lists.
"""

import numpy as np

from ranking.core.kernels.jit import kernel
from ranking.data.formats.feature_spec import BYTES, FLOAT, INT64
from ranking.data.formats.tfrecord.feature_keys import find_key, is_key
from ranking.data.formats.tfrecord.framing import GOOD, MALFORMED, read_uint32
from ranking.data.formats.tfrecord.wire import (
    FAILED,
    FIRST_FIELD,
    FIXED32,
    SECOND_FIELD,
    SIZED,
    VARINT,
    field_at,
    map_entry,
    read_varints,
)

FEATURES, FEATURE_LISTS = FIRST_FIELD, SECOND_FIELD
ABSENT, NO_KIND = 0, 4  # besides BYTES, FLOAT and INT64: no such feature, and one without a list
# The form of a feature. Those after SINGLE_STEPS are feature lists that no flat list can hold.
NO_STEPS, SINGLE_STEPS, UNEVEN_STEPS, MIXED_STEPS, ALSO_IN_CONTEXT = range(5)


@kernel(_nrt=False, forceinline=True)
def read_feature(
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
            if kind == INT64 and (wire == SIZED or wire == VARINT):
                end = read_varints(data, start, item, values, end)
                if end == FAILED:
                    return FAILED, 0
            elif kind == FLOAT and (wire == SIZED or wire == FIXED32):
                if (item - start) & 3:
                    return FAILED, 0
                while start < item:
                    values[np.uintp(end)] = read_uint32(data, start)
                    start, end = start + 4, end + 1
            elif kind == BYTES and wire == SIZED:
                values[np.uintp(end)] = start << 32 | item - start
                end += 1
    return kind, end - first


@kernel(_nrt=False)
def read_steps(
    data: np.ndarray, position: int, stop: int, values: np.ndarray, first: int
) -> tuple[int, int, int]:
    """Writes a `FeatureList` as one list. Returns (kind or FAILED, number of values, form)."""
    kind, end, form = NO_KIND, first, SINGLE_STEPS
    while position < stop:
        tag, step, position = field_at(data, position, stop)
        if tag == FAILED:
            return FAILED, 0, form
        if tag != FIRST_FIELD:
            continue
        step_kind, count = read_feature(data, step, position, values, end)
        if step_kind == FAILED:
            return FAILED, 0, form
        if count != 1:
            form = UNEVEN_STEPS
        elif form == SINGLE_STEPS and end > first and step_kind != kind:
            form = MIXED_STEPS
        kind, end = step_kind, end + count
    return (kind, end - first, form) if form == SINGLE_STEPS else (NO_KIND, 0, form)


@kernel(_nrt=False)
def locate_features(
    data: np.ndarray,
    position: int,
    stop: int,
    map_tag: int,
    keys: np.ndarray,
    key_offsets: np.ndarray,
    tail: int,
    table: np.ndarray,
    followers: np.ndarray,
    spans: np.ndarray,
) -> tuple[int, int, int, bool]:
    """Fills `spans` [K, 2] from one of a record's two maps: FEATURES or FEATURE_LISTS.

    Returns a code, the bounds of the first key not asked for, and whether there are feature lists.

    `followers` [K + 1] remembers which key came after each, and which came first. Writers mostly
    keep to one order, so that guess saves the hashing.
    """
    unknown_start, unknown_stop, previous = FAILED, FAILED, len(spans)
    has_lists = False
    while position < stop:
        tag, entry, position = field_at(data, position, stop)
        if tag == FAILED:
            return MALFORMED, FAILED, FAILED, False
        has_lists |= tag == FEATURE_LISTS
        while tag == map_tag and entry < position:
            entry_tag, part, entry = field_at(data, entry, position)
            if entry_tag == FAILED:
                return MALFORMED, FAILED, FAILED, False
            if entry_tag != FIRST_FIELD:
                continue
            key_start, key_stop, value_start, value_stop = map_entry(data, part, entry)
            if key_start == FAILED:
                return MALFORMED, FAILED, FAILED, False
            feature = followers[np.uintp(previous)]
            if feature == FAILED or not is_key(
                data, key_start, key_stop, keys, key_offsets, feature
            ):
                feature = find_key(data, key_start, key_stop, keys, key_offsets, tail, table)
            if feature != FAILED:
                followers[np.uintp(previous)], previous = feature, feature
                spans[np.uintp(feature), 0], spans[np.uintp(feature), 1] = value_start, value_stop
            elif unknown_start == FAILED:
                unknown_start, unknown_stop = key_start, key_stop
    return GOOD, unknown_start, unknown_stop, has_lists
