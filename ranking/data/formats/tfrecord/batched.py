"""TFRecord files with many rows to a record, as keras-rs reads them.

A feature has one value for each row of its record, or the same number for each. A byte string may
be a row's whole bag, as little-endian int64.
"""

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.core.kernels.jit import kernel
from ranking.data.formats.compression.content import Content
from ranking.data.formats.feature_spec import BYTES, FLOAT, FeatureSpec
from ranking.data.formats.reader import Detected, Piece
from ranking.data.formats.record_file import cut_at_records
from ranking.data.formats.records import GOOD, MAX_LISTED_FAULTS, NO_LIMIT, Decoded, Fault
from ranking.data.formats.table import TableLayout
from ranking.data.formats.tfrecord import framing
from ranking.data.formats.tfrecord.decoder import RECORD_FAULTS
from ranking.data.formats.tfrecord.examples import decode_examples
from ranking.data.formats.tfrecord.schema import schema_fault, unfitting
from ranking.data.rows import RawRows

# A position is its record's byte offset times this, plus the row within the record.
MAX_RECORD_ROWS = 1 << 20
ID_BYTES = 8


class _BadRecordError(Exception):
    pass


@dataclass(frozen=True)
class Records:
    """Whole records, of which the first `first_row` rows are not wanted."""

    data: np.ndarray
    first_row: int = 0


@dataclass(frozen=True)
class BatchedLayout:
    """Each row counts as a record of its own; a record that cannot be read counts as one."""

    table: TableLayout
    packed_ids: bool
    specs: Mapping[str, FeatureSpec]

    def place(self, record: int, offset: int) -> str:
        byte, row = divmod(offset, MAX_RECORD_ROWS)
        return f"row {row + 1} of the record at byte {byte}"

    def decode(
        self, data: np.ndarray, skip: int = 0, limit: int = NO_LIMIT, first_row: int = 0
    ) -> Decoded:
        data.flags.writeable = False  # one array type, so one compilation
        edges = framing.record_offsets(data)[0].tolist()
        if edges[-1] < len(data):
            edges.append(len(data))
        parts = [RawRows.empty(0, self.table.num_dense, len(self.table.bag_sizes), 0)]
        offsets, faults, seen, bad_rows = [np.empty(0, np.int64)], [], 0, 0
        for start, stop in pairwise(edges):
            if not limit:
                break
            position, unwanted = start * MAX_RECORD_ROWS, 0 if start else first_row
            try:
                batch = self._batch(data[start:stop])
            except _BadRecordError as error:
                faults.append(Fault(seen, position, f"{error}; none of its rows can be read"))
                seen, bad_rows = seen + 1, bad_rows + 1
                continue
            passed = min(unwanted + max(0, skip - seen), len(batch))
            part = self.table.decode(batch, passed, limit)
            parts.append(part.rows)
            offsets.append(position + part.offsets)
            faults += [
                Fault(seen + fault.record - unwanted, position + fault.offset, fault.cause)
                for fault in part.faults
            ]
            seen, bad_rows = seen + part.records - unwanted, bad_rows + part.bad_rows
            limit -= len(part.rows)
        rows = RawRows.join(parts)
        return Decoded(rows, np.concatenate(offsets), seen, bad_rows, faults[:MAX_LISTED_FAULTS])

    def _batch(self, record: np.ndarray) -> pa.RecordBatch:
        edges, names = framing.record_offsets(record)[0], self.table.names
        if len(edges) == 1:
            raise _BadRecordError("the record is cut short")
        examples = decode_examples(record, edges, names)
        if examples.codes[0] != GOOD:
            raise _BadRecordError(RECORD_FAULTS[examples.codes[0]])
        specs = [self.specs[name] for name in names if self.specs]
        if specs and unfitting(examples, specs).any():
            raise _BadRecordError(schema_fault(examples, 0, specs))
        counts, kinds = examples.counts[0].tolist(), examples.kinds[0].tolist()
        rows = counts[0]  # the label's, if there is one
        if not 0 < rows < MAX_RECORD_ROWS:
            raise _BadRecordError(f"{names[0]} has {rows} values; expected 1 to 2^20 - 1")
        first_sparse = len(names) - len(self.table.columns.sparse)
        columns = []
        for at, values in enumerate(np.split(examples.values, np.cumsum(counts))[:-1]):
            if len(values) % rows:
                raise _BadRecordError(f"{names[at]} has {len(values)} values for {rows} rows")
            edges = np.arange(rows + 1) * (len(values) // rows)
            if kinds[at] == FLOAT:
                cells = pa.array(values.astype(np.uint32).view(np.float32))
            elif kinds[at] != BYTES:
                cells = pa.array(values)
            else:
                ends = offsets_of(values & 0xFFFFFFFF)
                text = _joined(record, values >> 32, ends)
                if self.packed_ids and at >= first_sparse:
                    if (ends % ID_BYTES).any():
                        raise _BadRecordError(f"{names[at]} has bytes that are not whole int64 ids")
                    cells, edges = pa.array(text.view("<i8")), ends[edges] // ID_BYTES
                else:
                    buffers = [None, pa.py_buffer(ends), pa.py_buffer(text)]
                    cells = pa.Array.from_buffers(pa.large_binary(), len(values), buffers)
            columns.append(pa.LargeListArray.from_arrays(edges, cells))
        return pa.record_batch(columns, names=names)


@dataclass(frozen=True)
class BatchedRecordFile:
    content: Content
    layout: BatchedLayout
    detected: Detected

    def is_ready(self) -> bool:
        return self.content.is_ready()

    def pieces(self, seek_points: list[list[int]], whole: bool) -> Generator[Piece, None, None]:
        with closing(self.content.blocks(seek_points, whole)) as blocks:
            for piece in cut_at_records(blocks, framing.whole_records):
                start, stop = piece.start * MAX_RECORD_ROWS, piece.stop * MAX_RECORD_ROWS
                yield Piece(start, stop, Records(piece.data))

    def fetch(self, start: int, stop: int, seek_points: np.ndarray) -> Records:
        first, first_row = divmod(start, MAX_RECORD_ROWS)
        last, rows_of_last = divmod(stop, MAX_RECORD_ROWS)
        if rows_of_last:
            length = self.content.read(last, last + 4, seek_points).tobytes()
            size = min(int.from_bytes(length, "little"), framing.MAX_RECORD_BYTES)
            last += framing.HEADER_BYTES + size + framing.FOOTER_BYTES
        return Records(self.content.read(first, last, seek_points), first_row)

    def decode(self, data: Records, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        return self.layout.decode(data.data, skip, limit, data.first_row)

    def place(self, record: int, offset: int) -> str:
        return self.layout.place(record, offset)


@kernel()
def _joined(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The strings at `starts`, end to end. `ends` are their offsets in the result."""
    text = np.empty(ends[-1], np.uint8)
    for string in range(len(starts)):
        for index in range(ends[string + 1] - ends[string]):
            text[np.uintp(ends[string] + index)] = data[np.uintp(starts[string] + index)]
    return text
