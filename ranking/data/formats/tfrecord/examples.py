"""The decoder of `tf.train.Example` records to columns, for any features."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.core.kernels.jit import kernel
from ranking.data.formats.column_group import ColumnGroup
from ranking.data.formats.feature_spec import BYTES, FLOAT, INT64, KIND_NAMES, FeatureSpec
from ranking.data.formats.tfrecord.feature_keys import find_key, is_key, key_table, keys_of
from ranking.data.formats.tfrecord.framing import (
    BAD_CHECKSUM,
    FOOTER_BYTES,
    GOOD,
    HEADER_BYTES,
    MALFORMED,
    masked_crc,
    read_uint32,
)
from ranking.data.formats.tfrecord.wire import (
    FAILED,
    FIRST_FIELD,
    FIXED32,
    SIZED,
    VARINT,
    field_at,
    map_entry,
    read_varints,
)

ABSENT, NO_KIND = 0, 4  # besides BYTES, FLOAT and INT64: no such feature, and one without a list
MAX_FEATURES = 10_000

_KINDS = 5


@dataclass(frozen=True)
class Examples:
    """N records of K features. A record whose code is not GOOD has no values."""

    data: np.ndarray
    names: Sequence[str]
    codes: np.ndarray  # int8 [N]
    kinds: np.ndarray  # int8 [N, K]
    counts: np.ndarray  # int32 [N, K]
    values: np.ndarray  # int64, list after list: an integer, a float's bits, or start << 32 | size

    def column(self, feature: int, kind: int) -> pa.Array:
        """A feature's values of this kind, record after record: int64, float32 or large binary."""
        return self._as_arrow(self._by_feature[feature][kind], kind)

    def column_groups(self, sizes: Sequence[int]) -> list[ColumnGroup]:
        """All the features, in consecutive groups of these sizes."""
        groups, edges = [], offsets_of(tuple(sizes)).tolist()
        for (first, stop), by_kind in zip(pairwise(edges), self._split(sizes), strict=True):
            counts = self.counts[:, first:stop].copy()
            kinds = [kind for kind in KIND_NAMES if len(by_kind[kind])]
            arrays = [self._as_arrow(by_kind[kind], kind) for kind in kinds]
            sources = np.zeros(counts.shape, np.int32)
            for source in range(1, len(kinds)):
                sources[self.kinds[:, first:stop] == kinds[source]] = source
            groups.append(ColumnGroup(self.names[first:stop], counts, arrays, sources))
        return groups

    def are_faulty(self, specs: Sequence[FeatureSpec] = ()) -> np.ndarray:
        """bool [N]: the records that cannot be read, or do not fit the features' `specs`."""
        are_faulty = np.asarray(self.codes != GOOD)
        if specs:
            are_faulty |= _misfits(self.kinds, self.counts, specs).any(axis=1)
        return are_faulty

    def fault(self, record: int, specs: Sequence[FeatureSpec] = ()) -> str:
        """Words for one of those."""
        if self.codes[record] == BAD_CHECKSUM:
            return "the record's checksum is wrong, so it is damaged"
        if self.codes[record] == MALFORMED:
            return "the record is not a tf.train.Example"
        kinds, counts = self.kinds[record], self.counts[record]
        feature = int(_misfits(kinds, counts, specs).argmax())
        spec, kind = specs[feature], kinds[feature]
        if kind != spec.kind:
            cause = f"holds {KIND_NAMES[kind]} values; the schema says {KIND_NAMES[spec.kind]}"
        else:
            cause = f"has {counts[feature]} values; the schema says {spec.count}"
        return f"the feature '{spec.name}' {cause}"

    @functools.cached_property
    def _by_feature(self) -> list[list[np.ndarray]]:
        return self._split([1] * len(self.names))

    def _split(self, sizes: Sequence[int]) -> list[list[np.ndarray]]:
        """The values, by group of consecutive features and then by kind."""
        first_parts = _KINDS * np.repeat(np.arange(len(sizes)), sizes)
        values, edges = _sort_into_parts(
            self.values, self.kinds, self.counts, first_parts, _KINDS * len(sizes)
        )
        parts = [values[start:stop] for start, stop in pairwise(edges.tolist())]
        return [parts[first : first + _KINDS] for first in range(0, len(parts), _KINDS)]

    def _as_arrow(self, values: np.ndarray, kind: int) -> pa.Array:
        if kind == FLOAT:
            return pa.array(values.astype(np.uint32).view(np.float32))
        if kind == BYTES:
            buffers = [None, *map(pa.py_buffer, _join_strings(self.data, values))]
            return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)
        return pa.array(values)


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
    arrays = (
        np.zeros(records, np.int8),
        np.zeros((records, len(names)), np.int8),
        np.zeros((records, len(names)), np.int32),
        np.empty(offsets[-1] - offsets[0], np.int64),  # a value takes a byte or more
    )
    data = data.view()
    data.flags.writeable = False  # one array type, so one compilation
    unknown = _decode_records(data, offsets, *keys_of(tuple(names)), stop_at_unknown, *arrays)
    return Examples(data, names, *arrays), unknown


def _misfits(kinds: np.ndarray, counts: np.ndarray, specs: Sequence[FeatureSpec]) -> np.ndarray:
    """Values of another kind or number than the spec's. Having none always fits."""
    spec_kinds = np.array([spec.kind for spec in specs], np.int8)
    spec_counts = np.array([spec.count or 0 for spec in specs], np.int64)
    differ = (kinds != spec_kinds) | (spec_counts > 0) & (counts != spec_counts)
    return np.asarray(differ & (counts > 0))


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
        while tag == FIRST_FIELD and entry < position:
            entry_tag, part, entry = field_at(data, entry, position)
            if entry_tag == FAILED:
                return MALFORMED, FAILED, FAILED
            if entry_tag != FIRST_FIELD:
                continue
            key_start, key_stop, value_start, value_stop = map_entry(data, part, entry)
            if key_start == FAILED:
                return MALFORMED, FAILED, FAILED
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


@kernel()
def _sort_into_parts(
    values: np.ndarray, kinds: np.ndarray, counts: np.ndarray, first_parts: np.ndarray, parts: int
) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort, and the edges of its parts. A list's part is its feature's first + kind."""
    records, features = counts.shape
    sizes = np.zeros(parts + 1, np.int64)
    for record in range(records):
        for feature in range(features):
            part = first_parts[feature] + kinds[record, feature]
            sizes[np.uintp(part + 1)] += counts[record, feature]
    edges = np.cumsum(sizes)
    ordered, places, source = np.empty(edges[-1], np.int64), edges.copy(), 0
    for record in range(records):
        count = 0
        for feature in range(features):
            part, after = first_parts[feature] + kinds[record, feature], feature + 1
            count += counts[record, feature]
            if after < features and first_parts[after] + kinds[record, after] == part:
                continue  # neighbours in one part are copied at once
            place = places[np.uintp(part)]
            for index in range(count):
                ordered[np.uintp(place + index)] = values[np.uintp(source + index)]
            places[np.uintp(part)], source, count = place + count, source + count, 0
    return ordered, edges


@kernel()
def _join_strings(data: np.ndarray, strings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Arrow's offsets and bytes, for strings given as start << 32 | size."""
    offsets = np.zeros(len(strings) + 1, np.int64)
    for string in range(len(strings)):
        offsets[string + 1] = offsets[string] + (strings[string] & 0xFFFFFFFF)
    joined = np.empty(offsets[-1], np.uint8)
    for string in range(len(strings)):
        source, target = strings[string] >> 32, offsets[string]
        for index in range(offsets[string + 1] - target):
            joined[np.uintp(target + index)] = data[np.uintp(source + index)]
    return offsets, joined
