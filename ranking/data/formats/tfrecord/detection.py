"""Works out a TFRecord file's features from its first records."""

import tempfile
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ranking.core.errors import DataError
from ranking.core.features import offsets_of
from ranking.core.system.storage import Location
from ranking.data.formats.columns.list_columns import columns_with_lists, required_bag_sizes
from ranking.data.formats.columns.matching import unmentioned
from ranking.data.formats.columns.roles import ColumnChoice, Columns, LayoutError
from ranking.data.formats.columns.tokens_or_ids import appearance_of, holds_ids
from ranking.data.formats.compression.content import HEAD_BYTES, Content
from ranking.data.formats.feature_spec import BYTES
from ranking.data.formats.reader import Detected, ReadSettings
from ranking.data.formats.record_file import RecordFile
from ranking.data.formats.records import GOOD, FramingError
from ranking.data.formats.table import TableLayout
from ranking.data.formats.tfrecord import framing
from ranking.data.formats.tfrecord.batched import ID_BYTES, BatchedLayout, BatchedRecordFile
from ranking.data.formats.tfrecord.decoder import RECORD_FAULTS, TFRecordLayout, value_text
from ranking.data.formats.tfrecord.examples import Examples, decode_examples, feature_names

_SEARCHED_BYTES = 32 << 20  # for a feature that the first records lack
_SAMPLED_CELLS = 128


@dataclass(frozen=True)
class _Sample:
    data: np.ndarray
    examples: Examples
    columns: Columns

    @property
    def counts(self) -> np.ndarray:
        return np.asarray(self.examples.counts[self.examples.codes == GOOD])

    def cells(self, column: int) -> list[str]:
        """A feature's first value in each of the first records, as text."""
        examples = self.examples
        firsts = offsets_of(examples.counts)[:-1].reshape(examples.counts.shape)[:, column]
        records = np.flatnonzero(examples.counts[:, column])[:_SAMPLED_CELLS]
        values, kinds = examples.values[firsts[records]], examples.kinds[records, column]
        return list(map(partial(value_text, self.data), kinds.tolist(), values.tolist()))

    @property
    def has_bytes(self) -> bool:
        return bool((self.examples.kinds[:, list(self.columns.sparse)] == BYTES).any())

    def rows_per_record(self, choice: ColumnChoice) -> int:
        columns = self.columns
        scalars = [at for at in (columns.label, columns.weight) if at is not None]
        scalars += columns.dense if len(columns.dense) == choice.num_dense else ()
        # All of them, in most records: one label too many is a bad row, not another layout.
        return int(np.median(self.counts[:, scalars].min(axis=1))) if scalars else 1

    def strings(self, column: int) -> np.ndarray:
        """The start << 32 | size of a feature's byte strings, in the first good record."""
        examples, record = self.examples, int(np.argmax(self.examples.codes == GOOD))
        first = offsets_of(examples.counts[: record + 1])[record * len(self.columns.names) + column]
        count = examples.counts[record, column] * (examples.kinds[record, column] == BYTES)
        return examples.values[first : first + count]

    def has_packed_ids(self) -> bool:
        """Whether its byte strings are int64 ids. Unlike text, those end in 0x00, or 0xFF."""
        strings = np.concatenate([self.strings(column) for column in self.columns.sparse])
        starts, sizes = np.divmod(strings[strings & 0xFFFFFFFF > 0], 2**32)
        are_ids = (sizes % ID_BYTES == 0) & np.isin(self.data[starts + sizes - 1], (0, 255))
        return bool(2 * are_ids.sum() > len(are_ids))


def open_tfrecord(
    content: Content, head: bytes, settings: ReadSettings
) -> RecordFile | BatchedRecordFile:
    choice, sample = settings.columns, _find_sample(content, head, settings)
    columns, rows, packed = sample.columns, sample.rows_per_record(choice), sample.has_packed_ids()
    specs = {spec.name: spec for spec in settings.schema or ()}
    has_bytes = (
        any(specs[columns.names[at]].kind == BYTES for at in columns.sparse)
        if specs
        else sample.has_bytes
    )
    cells = [] if packed else list(map(sample.cells, columns.sparse))
    appearance = appearance_of(cells, "bytes" if has_bytes and not packed else "numbers")
    encoded = holds_ids(settings.encoded, appearance)
    usual = (np.median(sample.counts[:, list(columns.sparse)], axis=0) / max(1, rows)).tolist()
    details = [f"{rows:,} rows to a record"] * (rows > 1) + [str(content.packing)]
    detected = Detected("tfrecord", ", ".join(filter(None, details)), columns, encoded, appearance)
    if rows <= 1 and not packed:
        bag_sizes = required_bag_sizes(settings, usual)
        if len(usual) < choice.num_sparse:
            bag_sizes = (1,) * choice.num_sparse
        layout = TFRecordLayout(
            columns,
            choice.num_dense,
            bag_sizes,
            encoded,
            settings.limits,
            specs,
            rule=settings.rule,
        )
        return RecordFile(content, layout, detected)
    if packed:
        sizes = (sample.strings(column) & 0xFFFFFFFF for column in columns.sparse)
        usual = [np.median(size) / ID_BYTES if len(size) else 0 for size in sizes]
    bag_sizes = required_bag_sizes(settings, usual)
    table = TableLayout(
        columns, choice.num_dense, bag_sizes, encoded, settings.limits, settings.rule
    )
    return BatchedRecordFile(content, BatchedLayout(table, packed, specs), detected)


def _find_sample(content: Content, head: bytes, settings: ReadSettings) -> _Sample:
    with suppress(LayoutError):
        return _sample(head, settings)
    if len(head) == HEAD_BYTES:
        first_record = int.from_bytes(head[:8], "little") + framing.HEADER_BYTES
        size = min(first_record, framing.MAX_RECORD_BYTES) + HEAD_BYTES
        if size > 2 * HEAD_BYTES - framing.FOOTER_BYTES:
            head = _longer_head(content, size)
            with suppress(LayoutError):
                return _sample(head, settings)
        head = _longer_head(content, max(size, _SEARCHED_BYTES))
    return _sample(head, settings, is_last_look=True)


def _longer_head(content: Content, size: int) -> bytes:
    blocks: list[bytes] = []
    with tempfile.TemporaryDirectory() as folder:  # the scan's sidecar must not be left partial
        scratch = replace(content, sidecar=Location.of(folder) / "sidecar")
        # Damage further on is for the scan to report, if it gets that far.
        with closing(scratch.blocks([], whole=False)) as stream, suppress(DataError):
            for block in stream:
                blocks.append(block)
                size -= len(block)
                if size <= 0:
                    break
    return b"".join(blocks)


def _sample(head: bytes, settings: ReadSettings, is_last_look: bool = False) -> _Sample:
    try:
        data = np.frombuffer(head, np.uint8, framing.whole_records(head))
    except FramingError as error:
        raise LayoutError(f"record 1 at byte 0: {error}") from None
    if not len(data):
        raise LayoutError("record 1 at byte 0 is cut short. Copy or download the file again")
    offsets, _ = framing.record_offsets(data)
    specs = settings.schema or ()
    names = [spec.name for spec in specs] or feature_names(data, offsets)
    if is_last_look and not specs:
        names += unmentioned(names, settings.columns.trained)
    examples = decode_examples(data, offsets, names)
    if not (examples.codes == GOOD).any():
        raise LayoutError(f"record 1 at byte 0: {RECORD_FAULTS[examples.codes[0]]}")
    longest = examples.counts.max(axis=0).tolist()
    return _Sample(
        data, examples, columns_with_lists(names, longest, settings.columns, ordered=False)
    )
