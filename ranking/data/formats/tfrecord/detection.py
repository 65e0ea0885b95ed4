"""Works out a TFRecord file's features from its first records."""

import tempfile
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np

from ranking.core.errors import DataError
from ranking.core.features import offsets_of
from ranking.core.system.storage import Location
from ranking.data.formats.arrow_cells import spelled, spelling_of, text_buffers
from ranking.data.formats.columns.labels import with_spelling
from ranking.data.formats.columns.list_columns import columns_with_lists
from ranking.data.formats.columns.matching import unmentioned
from ranking.data.formats.columns.roles import ColumnChoice, Columns, LayoutError
from ranking.data.formats.columns.survey import Survey
from ranking.data.formats.columns.text_bags import bag_doubt, bag_tokens
from ranking.data.formats.columns.tokens_or_ids import appearance_of, holds_ids
from ranking.data.formats.compression.content import Content
from ranking.data.formats.compression.packing import HEAD_BYTES
from ranking.data.formats.feature_spec import BYTES, KIND_NAMES
from ranking.data.formats.reader import Detected, ReadSettings
from ranking.data.formats.record_file import RecordFile
from ranking.data.formats.records import FramingError
from ranking.data.formats.table import TableLayout, required_bag_sizes
from ranking.data.formats.tfrecord import framing
from ranking.data.formats.tfrecord.batched_records import ID_BYTES, BatchedLayout, BatchedRecordFile
from ranking.data.formats.tfrecord.examples import Examples, decode_examples, feature_names
from ranking.data.formats.tfrecord.framing import GOOD
from ranking.data.formats.tfrecord.row_records import TFRecordLayout
from ranking.data.natural_order import natural_key

WRONG_START = "it does not start with a TFRecord, or that record is damaged"

_SEARCHED_BYTES = 32 << 20  # for a feature that the first records lack
_SAMPLED_CELLS, _SAMPLED_VALUES = 128, 512


@dataclass(frozen=True)
class _Sample:
    examples: Examples
    columns: Columns

    @property
    def counts(self) -> np.ndarray:
        return np.asarray(self.examples.counts[self.examples.codes == GOOD])

    def cells(self, column: int) -> list[str]:
        """A feature's first value in each of the first records, as text."""
        kinds, counts = self.examples.kinds[:, column], self.examples.counts[:, column]
        records, cells = np.flatnonzero(counts)[:_SAMPLED_CELLS], []
        for kind in np.unique(kinds[records]).tolist():
            firsts = offsets_of(np.where(kinds == kind, counts, 0))[records[kinds[records] == kind]]
            cells += self.examples.column(column, kind).take(firsts).to_pylist()
        return list(map(spelling_of, cells))

    @property
    def has_bytes(self) -> bool:
        return bool((self.examples.kinds[:, list(self.columns.sparse)] == BYTES).any())

    def rows_per_record(self, choice: ColumnChoice) -> int:
        columns = self.columns
        scalars = [at for at in (columns.label, columns.weight) if at is not None]
        scalars += columns.dense if len(columns.dense) == choice.num_dense else ()
        # All of them, in most records: one label too many is a bad row, not another layout.
        return int(np.median(self.counts[:, scalars].min(axis=1))) if scalars else 1

    def strings(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """The bytes and the edges of a feature's byte strings, in the first good record."""
        examples, record = self.examples, int(np.argmax(self.examples.codes == GOOD))
        count = examples.counts[record, column] if examples.kinds[record, column] == BYTES else 0
        return text_buffers(examples.column(column, BYTES)[:count])

    def has_packed_ids(self) -> bool:
        """Whether its byte strings are int64 ids. Unlike text, those end in 0x00, or 0xFF."""
        ids, strings = 0, 0
        for data, edges in map(self.strings, self.columns.sparse):
            sizes = np.diff(edges)
            last_bytes, sizes = data[edges[1:][sizes > 0] - 1], sizes[sizes > 0]
            ids += int(((sizes % ID_BYTES == 0) & np.isin(last_bytes, (0, 255))).sum())
            strings += len(sizes)
        return ids > strings / 2

    def usual_bag_sizes(self, rows_per_record: int, packed: bool) -> list[float]:
        if packed:
            sizes = (np.diff(self.strings(column)[1]) for column in self.columns.sparse)
            return [np.median(size) / ID_BYTES if len(size) else 0 for size in sizes]
        counts = np.median(self.counts[:, list(self.columns.sparse)], axis=0)
        return list(counts / max(1, rows_per_record))


def recognizes(head: bytes) -> bool:
    return bool(framing.starts_with_record(head))


def survey(content: Content, head: bytes, settings: ReadSettings) -> Survey:
    examples = _first_examples(_with_first_record(content, head), settings)
    counts = examples.counts[examples.codes == GOOD]
    usual = np.median(counts, axis=0)
    rows_per_record = int(usual[usual >= 1].min(initial=counts.max(initial=1)))
    # The order in a record differs from writer to writer.
    order = sorted(range(len(examples.names)), key=lambda at: natural_key(examples.names[at]))
    return Survey(
        [examples.names[at] for at in order],
        [_values(examples, at) for at in order],
        [(counts[:, at] // rows_per_record).tolist() for at in order],
        is_ordered=False,
    )


def open_file(content: Content, head: bytes, settings: ReadSettings) -> RecordFile:
    choice, sample = settings.columns, _find_sample(content, head, settings)
    columns, rows, packed = sample.columns, sample.rows_per_record(choice), sample.has_packed_ids()
    specs = {spec.name: spec for spec in settings.schema or ()}
    has_bytes = (
        any(specs[columns.names[at]].kind == BYTES for at in columns.sparse)
        if specs
        else sample.has_bytes
    )
    labels = [] if columns.label is None else _values(sample.examples, columns.label)
    columns = with_spelling(columns, labels, choice)
    separator = columns.spelling.bag_separator
    cells = [[] if packed else sample.cells(at) for at in columns.sparse]
    tokens = [bag_tokens(feature, separator) for feature in cells]
    appearance = appearance_of(tokens, "bytes" if has_bytes and not packed else "numbers")
    encoded = holds_ids(settings.encoded, appearance)
    details = (f"{rows:,} rows to a record" if rows > 1 else "", str(content.packing))
    doubts = tuple(filter(None, [bag_doubt(columns, cells)]))
    described = ", ".join(filter(None, details))
    detected = Detected("tfrecord", described, columns, encoded, appearance, doubts)
    is_batched = rows > 1 or packed
    bag_sizes = required_bag_sizes(settings, sample.usual_bag_sizes(rows, packed))
    if not is_batched and len(columns.sparse) < choice.num_sparse:
        bag_sizes = (1,) * choice.num_sparse
    table = TableLayout(
        columns, choice.num_dense, bag_sizes, encoded, settings.limits, settings.rule
    )
    used_specs = tuple(specs[name] for name in table.names) if specs else ()
    if is_batched:
        return BatchedRecordFile(content, BatchedLayout(table, packed, used_specs), detected)
    return RecordFile(content, TFRecordLayout(table, used_specs), detected)


def _values(examples: Examples, column: int) -> list[str]:
    """A feature's first values of each kind, as text."""
    arrays = (examples.column(column, kind)[:_SAMPLED_VALUES] for kind in KIND_NAMES)
    return [value for array in arrays for value in spelled(array)]


def _find_sample(content: Content, head: bytes, settings: ReadSettings) -> _Sample:
    is_whole = len(head) < HEAD_BYTES
    head = _with_first_record(content, head)
    with suppress(LayoutError):
        return _sample(head, settings)
    if not is_whole:
        head = _longer_head(content, max(len(head), _SEARCHED_BYTES))
    return _sample(head, settings, is_last_look=True)


def _with_first_record(content: Content, head: bytes) -> bytes:
    size = min(int.from_bytes(head[:8], "little"), framing.MAX_RECORD_BYTES) + framing.HEADER_BYTES
    is_beyond = len(head) == HEAD_BYTES and size + framing.FOOTER_BYTES > HEAD_BYTES
    return _longer_head(content, size + HEAD_BYTES) if is_beyond else head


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
    examples = _first_examples(head, settings, is_last_look)
    longest = examples.counts.max(axis=0).tolist()
    columns = columns_with_lists(examples.names, longest, settings.columns, ordered=False)
    return _Sample(examples, columns)


def _first_examples(head: bytes, settings: ReadSettings, is_last_look: bool = False) -> Examples:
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
        raise LayoutError(f"record 1 at byte 0: {examples.fault(0)}")
    return examples
