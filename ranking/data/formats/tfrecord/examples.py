"""The decoder of `tf.train.Example` records to columns, for any features.

Of a `SequenceExample`, a feature list whose steps hold one value each is read as a list.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.core.kernels.jit import kernel
from ranking.data.formats.column_group import ColumnGroup
from ranking.data.formats.feature_spec import BYTES, FLOAT, KIND_NAMES, FeatureSpec
from ranking.data.formats.tfrecord.example_fields import (
    ABSENT,
    ALSO_IN_CONTEXT,
    FEATURE_LISTS,
    FEATURES,
    MIXED_STEPS,
    NO_KIND,
    NO_STEPS,
    SINGLE_STEPS,
    UNEVEN_STEPS,
    locate_features,
    read_feature,
    read_steps,
)
from ranking.data.formats.tfrecord.feature_keys import key_table, keys_of
from ranking.data.formats.tfrecord.framing import (
    BAD_CHECKSUM,
    FOOTER_BYTES,
    GOOD,
    HEADER_BYTES,
    MALFORMED,
    masked_crc,
    read_uint32,
)
from ranking.data.formats.tfrecord.wire import FAILED

MAX_FEATURES = 10_000

_KINDS = 5
_WHY_NO_LIST = {
    UNEVEN_STEPS: "has a step with several values or none; only steps of one value each are read",
    MIXED_STEPS: "has steps of different types",
    ALSO_IN_CONTEXT: "has the name of a context feature",
}


@dataclass(frozen=True)
class Examples:
    """N records of K features. A record whose code is not GOOD has no values."""

    data: np.ndarray
    names: Sequence[str]
    codes: np.ndarray  # int8 [N]
    kinds: np.ndarray  # int8 [N, K]
    counts: np.ndarray  # int32 [N, K]
    forms: np.ndarray  # int8 [N, K]: NO_STEPS, unless it is a feature list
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
        if self.forms.any():
            are_faulty |= (self.forms > SINGLE_STEPS).any(axis=1)
        if specs:
            are_faulty |= _misfits(self.kinds, self.counts, specs).any(axis=1)
        return are_faulty

    def fault(self, record: int, specs: Sequence[FeatureSpec] = ()) -> str:
        """Words for one of those."""
        if self.codes[record] == BAD_CHECKSUM:
            return "the record's checksum is wrong, so it is damaged"
        if self.codes[record] == MALFORMED:
            return "the record is not a tf.train.Example or SequenceExample"
        if (form := int(self.forms[record].max(initial=0))) > SINGLE_STEPS:
            name = self.names[int(self.forms[record].argmax())]
            return f"the SequenceExample's feature list '{name}' {_WHY_NO_LIST[form]}"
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
        np.zeros((records, len(names)), np.int8),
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
    forms: np.ndarray,
    values: np.ndarray,
) -> tuple[int, int, int]:
    """Returns the record and bounds of the unknown key that stopped it, or FAILED."""
    features = len(key_offsets) - 1
    table = key_table(keys, key_offsets, tail)
    spans, list_spans = np.empty((features, 2), np.int64), np.empty((features, 2), np.int64)
    followers, list_followers = np.full(features + 1, FAILED), np.full(features + 1, FAILED)
    filled = 0
    for record in range(len(codes)):
        start, stop = offsets[record] + HEADER_BYTES, offsets[record + 1] - FOOTER_BYTES
        if masked_crc(data, start, stop) != read_uint32(data, stop):
            codes[record] = BAD_CHECKSUM
            continue
        spans.fill(FAILED)
        code, key_start, key_stop, has_lists = locate_features(
            data, start, stop, FEATURES, keys, key_offsets, tail, table, followers, spans
        )
        if has_lists and not (stop_at_unknown and key_start != FAILED):
            list_spans.fill(FAILED)
            lookup = keys, key_offsets, tail, table, list_followers, list_spans
            code, key_start, key_stop, _ = locate_features(
                data, start, stop, FEATURE_LISTS, *lookup
            )
        if stop_at_unknown and key_start != FAILED:
            return record, key_start, key_stop
        end = filled
        for feature in range(features if code == GOOD else 0):
            if has_lists and list_spans[feature, 0] != FAILED:
                first, last = list_spans[feature, 0], list_spans[feature, 1]
                kind, count, form = read_steps(data, first, last, values, end)
                if kind != FAILED and spans[feature, 0] != FAILED:
                    kind, count, form = NO_KIND, 0, ALSO_IN_CONTEXT
                forms[record, feature] = form
            elif spans[feature, 0] != FAILED:
                kind, count = read_feature(data, spans[feature, 0], spans[feature, 1], values, end)
            else:
                continue
            kinds[record, feature], counts[record, feature] = kind, count
            end += count
            if kind == FAILED:
                code = MALFORMED
        codes[record] = code
        if code == GOOD:
            filled = end
        else:
            kinds[record], counts[record], forms[record] = ABSENT, 0, NO_STEPS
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
