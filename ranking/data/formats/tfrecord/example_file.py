"""TFRecord files of any features: checked and cut into spans once, then read span by span."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.compression.content import Content
from ranking.data.formats.compression.packing import read_head
from ranking.data.formats.feature_spec import INT64, KIND_NAMES, FeatureSpec
from ranking.data.formats.record_file import cut_at_records
from ranking.data.formats.records import NO_LIMIT, FramingError
from ranking.data.formats.tfrecord import framing
from ranking.data.formats.tfrecord.example_fields import ABSENT, NO_KIND, SINGLE_STEPS
from ranking.data.formats.tfrecord.example_table import examples_table
from ranking.data.formats.tfrecord.examples import (
    MAX_FEATURES,
    Examples,
    decode_examples,
    feature_names,
)
from ranking.data.formats.tfrecord.framing import BAD_CHECKSUM

SPAN_BYTES = 16 << 20
# Every record has a cell for every feature, however few of them it holds.
_SPAN_RECORDS = 65_536
_CHECKED_RECORDS = 8192
_WITHOUT_IT = "To read the other features, give a tf_schema without this one."


@dataclass(frozen=True)
class Span:
    """Whole records, between two bytes of the unpacked file."""

    start: int
    stop: int
    first_record: int
    records: int


@dataclass(frozen=True)
class Seen:
    """What some records show of a feature."""

    kind: int = ABSENT
    fewest: int = NO_LIMIT  # values, in the records that have the feature
    most: int = 0
    place: str = ""  # of the first record that shows the kind

    def merged(self, name: str, later: "Seen") -> "Seen":
        if self.most and later.most and self.kind != later.kind:
            raise _kind_conflict(name, later.place, later.kind, self)
        # An empty list is weak evidence: writers give it any kind.
        typed = later if self.kind == ABSENT or (later.most and not self.most) else self
        fewest, most = min(self.fewest, later.fewest), max(self.most, later.most)
        return Seen(typed.kind, fewest, most, typed.place)


@dataclass(frozen=True)
class ExampleFile:
    content: Content
    seek_points: np.ndarray
    spans: tuple[Span, ...]
    features: dict[str, Seen]  # empty if the file was checked against a schema

    def read(self, span: Span, specs: Sequence[FeatureSpec]) -> pa.Table:
        if not self.content.is_ready():  # on another machine, which has a cache of its own
            for _ in self.content.blocks([], whole=True):
                pass  # going through the file fills the cache
        data = self.content.read(span.start, span.stop, self.seek_points)
        data.flags.writeable = False  # one array type, so one compilation
        offsets, _ = framing.record_offsets(data)
        records = _Records(self.content.file, data, offsets, span.start, span.first_record)
        if (offsets[-1], len(offsets) - 1) != (span.stop - span.start, span.records):
            place = records.place(len(offsets) - 1)
            raise DataError(f"{place}: the file has changed since it was opened. Read it again.")
        return examples_table(records.fitting(specs), specs)


def open_examples(
    file: Location, specs: Sequence[FeatureSpec] | None, cache: Location
) -> ExampleFile:
    """Checks every record: against `specs`, or else that each feature keeps to one kind."""
    head, packing = read_head(file, framing.starts_with_record)
    if head and not framing.starts_with_record(head):
        raise DataError(
            f"{file}, record 1 at byte 0: this is not a TFRecord file, or its start is damaged. "
            "It may be plain, or packed with gzip, zstd, bzip2 or xz."
        )
    info = file.info()
    identity = hashlib.sha256(f"{file} {info.size} {info.mtime_ns}".encode()).hexdigest()
    content = Content(file, packing, cache / f"{identity[:32]}.examples")
    seek_points: list[list[int]] = []
    spans: list[Span] = []
    features: dict[str, Seen] = {}
    for records in _walk(content, seek_points):
        if specs is None:
            _merge(features, records.features(list(features)))
        else:
            records.fitting(specs)
        span, last = records.span(), spans[-1] if spans else None
        if last and last.stop - last.start < SPAN_BYTES and last.records < _SPAN_RECORDS:
            spans[-1] = replace(last, stop=span.stop, records=last.records + span.records)
        else:
            spans.append(span)
    return ExampleFile(content, np.array(seek_points, np.int64), tuple(spans), features)


def _merge(features: dict[str, Seen], later: dict[str, Seen]) -> None:
    for name, seen in later.items():
        features[name] = features.get(name, Seen()).merged(name, seen)


def infer_specs(files: Sequence[ExampleFile]) -> tuple[FeatureSpec, ...]:
    """By name. A feature that never has another number of values than one is a scalar."""
    features: dict[str, Seen] = {}
    for file in files:
        _merge(features, file.features)
    return tuple(
        FeatureSpec(
            name,
            seen.kind or INT64,
            seen.most if seen.fewest == seen.most > 0 else None,
            () if seen.fewest == seen.most == 1 else None,
        )
        for name, seen in sorted(features.items())
    )


@dataclass(frozen=True)
class _Records:
    file: Location
    data: np.ndarray
    offsets: np.ndarray
    start: int  # of `data` in the unpacked file
    first_record: int

    def place(self, record: int) -> str:
        return _place(self.file, self.first_record + record, self.start + self.offsets[record])

    def span(self) -> Span:
        start, stop = (self.start + self.offsets[[0, -1]]).tolist()
        return Span(start, stop, self.first_record, len(self.offsets) - 1)

    def fitting(self, specs: Sequence[FeatureSpec]) -> Examples:
        return self._decode([spec.name for spec in specs], specs)

    def features(self, known: Sequence[str]) -> dict[str, Seen]:
        names = feature_names(self.data, self.offsets, known)
        if len(names) > MAX_FEATURES:
            raise DataError(
                f"{self.file} has more than {MAX_FEATURES} features. "
                "Give a tf_schema of those that you need."
            )
        examples = self._decode(names)
        return {name: self._seen(examples, feature) for feature, name in enumerate(names)}

    def _seen(self, examples: Examples, feature: int) -> Seen:
        name = examples.names[feature]
        kinds, counts = examples.kinds[:, feature], examples.counts[:, feature]
        if name.encode(errors="replace").decode() != name:
            place = self.place(int((kinds != ABSENT).argmax()))
            raise DataError(f"{place}: the feature name {name!a} is not UTF-8.")
        has_list, has_values = (kinds != ABSENT) & (kinds != NO_KIND), counts > 0
        # A feature list may have any length, even if all that are seen have one step.
        is_sequence = examples.forms[:, feature].any()
        if not has_list.any():
            return Seen(fewest=0) if is_sequence else Seen()
        first = int((has_values if has_values.any() else has_list).argmax())
        fewest = 0 if is_sequence else int(counts[has_list].min())
        seen = Seen(int(kinds[first]), fewest, int(counts.max()), self.place(first))
        if (differs := has_values & (kinds != seen.kind)).any():
            other = int(differs.argmax())
            raise _kind_conflict(name, self.place(other), kinds[other], seen)
        return seen

    def _decode(self, names: Sequence[str], specs: Sequence[FeatureSpec] = ()) -> Examples:
        examples = decode_examples(self.data, self.offsets, names)
        if (are_faulty := examples.are_faulty(specs)).any():
            record = int(are_faulty.argmax())
            place, cause = self.place(record), examples.fault(record, specs)
            if examples.codes[record] == BAD_CHECKSUM:
                raise _damaged(place, cause)
            if (examples.forms[record] > SINGLE_STEPS).any():
                raise DataError(f"{place}: {cause}.\n{_WITHOUT_IT}")
            raise DataError(f"{place}: {cause}.")
        return examples


def _walk(content: Content, seek_points: list[list[int]]) -> Iterator[_Records]:
    record, position = 0, 0
    try:
        with closing(content.blocks(seek_points, whole=True)) as blocks:
            for piece in cut_at_records(blocks, framing.whole_records):
                offsets, _ = framing.record_offsets(piece.data)
                if len(offsets) == 1:
                    raise FramingError("the record is cut short")
                for first in range(0, len(offsets) - 1, _CHECKED_RECORDS):
                    some = offsets[first : first + _CHECKED_RECORDS + 1]
                    yield _Records(content.file, piece.data, some, piece.start, record + first)
                record, position = record + len(offsets) - 1, piece.stop
    except FramingError as error:
        raise _damaged(_place(content.file, record, position), error) from None


def _place(file: Location, record: int, offset: int) -> str:
    return f"{file}, record {record + 1} at byte {offset}"


def _damaged(place: str, cause: object) -> DataError:
    return DataError(f"{place}: {cause}.\nCopy or download the file again.")


def _kind_conflict(name: str, place: str, kind: int, earlier: Seen) -> DataError:
    return DataError(
        f"{place}: the feature '{name}' holds {KIND_NAMES[kind]} values, but "
        f"{KIND_NAMES[earlier.kind]} values in {earlier.place}.\n{_WITHOUT_IT}"
    )
