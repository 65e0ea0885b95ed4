"""TFRecord files with many rows to a record, as keras-rs reads them.

A feature has one value for each row of its record, or the same number for each. A byte string may
be a row's whole bag, as little-endian int64.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ranking.data.formats.arrow_cells import text_buffers
from ranking.data.formats.feature_spec import FeatureSpec
from ranking.data.formats.reader import Piece
from ranking.data.formats.record_file import RecordFile
from ranking.data.formats.records import MAX_LISTED_FAULTS, NO_LIMIT, Decoded, Fault
from ranking.data.formats.table import TableLayout
from ranking.data.formats.tfrecord import framing
from ranking.data.formats.tfrecord.examples import Examples, decode_examples
from ranking.data.formats.tfrecord.feature_cells import feature_cells
from ranking.data.rows import RawRows

# A position is its record's byte offset times this, plus the row within the record.
MAX_RECORD_ROWS = 1 << 20
ID_BYTES = 8


class _BadRecordError(Exception):
    pass


@dataclass(frozen=True)
class Records:
    """Whole records, of which the first `first_row` rows are not wanted."""

    content: np.ndarray
    first_row: int = 0


@dataclass(frozen=True)
class BatchedLayout:
    """Each row counts as a record of its own; a record that cannot be read counts as one."""

    table: TableLayout
    packed_ids: bool
    specs: Sequence[FeatureSpec]  # one for each of `table.names`, if there is a schema
    header_bytes: int = 0

    def place(self, record: int, offset: int) -> str:
        byte, row = divmod(offset, MAX_RECORD_ROWS)
        return f"row {row + 1} of the record at byte {byte}"

    def whole_records(self, data: bytes) -> int:
        return framing.whole_records(data)

    def cells(self, data: Records, offsets: np.ndarray, columns: Sequence[int]) -> list[pa.Array]:
        names, edges = self.table.columns.names_of(columns), framing.record_offsets(data.content)[0]
        with_first = list(dict.fromkeys((self.table.names[0], *names)))  # which counts the rows
        examples = decode_examples(data.content, edges, with_first)
        starts, within = np.divmod(offsets, MAX_RECORD_ROWS)
        records = np.searchsorted(edges, starts)
        rows = examples.counts[records, 0]
        cells = {name: feature_cells(examples, name, records, within, rows) for name in names}
        return [self._unpacked(name, lists) for name, lists in cells.items()]

    def decode(self, data: Records, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        content = data.content
        content.flags.writeable = False  # one array type, so one compilation
        edges = framing.record_offsets(content)[0].tolist()
        if edges[-1] < len(content):
            edges.append(len(content))
        parts = [RawRows.empty(0, self.table.num_dense, len(self.table.bag_sizes), 0)]
        offsets, faults, seen, bad_rows = [np.empty(0, np.int64)], [], 0, 0
        for start, stop in pairwise(edges):
            if not limit:
                break
            position, unwanted = start * MAX_RECORD_ROWS, 0 if start else data.first_row
            try:
                batch = self._batch(content[start:stop])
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
        example = decode_examples(record, edges, names)
        if example.are_faulty(self.specs)[0]:
            raise _BadRecordError(example.fault(0, self.specs))
        if example.forms.any():  # its steps would be taken for rows
            raise _BadRecordError(
                f"{names[example.forms[0].argmax()]} is a SequenceExample's feature list, which is "
                "read only as a bag of plain values, in a record that holds one row"
            )
        rows = int(example.counts[0, 0])  # the label's, if there is one
        if not 0 < rows < MAX_RECORD_ROWS:
            raise _BadRecordError(f"{names[0]} has {rows} values; expected 1 to 2^20 - 1")
        return pa.record_batch([self._lists(example, at, rows) for at in range(len(names))], names)

    def _lists(self, example: Examples, feature: int, rows: int) -> pa.Array:
        """The feature's values, shared equally among the rows."""
        name, kind = example.names[feature], int(example.kinds[0, feature])
        values = example.column(feature, kind)
        if len(values) % rows:
            raise _BadRecordError(f"{name} has {len(values)} values for {rows} rows")
        edges = np.arange(rows + 1) * (len(values) // rows)
        return self._unpacked(name, pa.LargeListArray.from_arrays(edges, values))

    def _unpacked(self, name: str, lists: pa.Array) -> pa.Array:
        is_packed = self.packed_ids and lists.type == pa.large_list(pa.large_binary())
        if not (is_packed and name in self.table.names_by_role[-1]):
            return lists
        data, string_edges = text_buffers(lists.values)
        if (string_edges % ID_BYTES).any():
            raise _BadRecordError(f"{name} has bytes that are not whole int64 ids")
        edges = string_edges[lists.offsets.to_numpy()] // ID_BYTES
        return pa.LargeListArray.from_arrays(edges, pa.array(data.view("<i8")))


class BatchedRecordFile(RecordFile):
    """Its unit is the position of a row, and not the byte."""

    def pieces(self, seek_points: list[list[int]], whole: bool) -> Generator[Piece, None, None]:
        with closing(super().pieces(seek_points, whole)) as pieces:
            for piece in pieces:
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
