"""TFRecord files with one `tf.train.Example` a row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ranking.data.formats.feature_spec import FeatureSpec
from ranking.data.formats.records import NO_LIMIT, Decoded, Fault
from ranking.data.formats.row_check import RowCheck
from ranking.data.formats.table import TableLayout
from ranking.data.formats.tfrecord import framing
from ranking.data.formats.tfrecord.examples import decode_examples
from ranking.data.formats.tfrecord.fast_path import uniform_rows
from ranking.data.formats.tfrecord.feature_cells import feature_cells


@dataclass(frozen=True)
class TFRecordLayout:
    table: TableLayout
    specs: Sequence[FeatureSpec] = ()  # one for each of `table.names`, if there is a schema
    header_bytes: int = 0

    def place(self, record: int, offset: int) -> str:
        return f"record {record + 1} at byte {offset}"

    def whole_records(self, data: bytes) -> int:
        return framing.whole_records(data)

    def decode(self, data: np.ndarray, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        data.flags.writeable = False  # one array type, so one compilation
        offsets, _ = framing.record_offsets(data)
        offsets = offsets[min(skip, len(offsets) - 1) :]
        wanted = offsets[: min(limit, len(offsets)) + 1]
        decoded = self._decode_uniform(data, wanted, skip)
        if decoded is None:
            decoded = self._decode(data, wanted, skip, limit)
        if len(decoded.rows) < limit < len(offsets) - 1:  # later records make up for the bad ones
            decoded = self._decode(data, offsets, skip, limit)
        if len(decoded.rows) == limit or offsets[-1] == len(data):
            return decoded
        cut = Fault(decoded.records, int(offsets[-1]), "the record is cut short")
        records, bad_rows = decoded.records + 1, decoded.bad_rows + 1
        return replace(decoded, records=records, bad_rows=bad_rows, faults=[*decoded.faults, cut])

    def cells(
        self, data: np.ndarray, offsets: np.ndarray, columns: Sequence[int]
    ) -> list[pa.Array]:
        names, edges = self.table.columns.names_of(columns), framing.record_offsets(data)[0]
        examples, records = decode_examples(data, edges, names), np.searchsorted(edges, offsets)
        return [feature_cells(examples, name, records) for name in names]

    @property
    def _check(self) -> RowCheck:
        # A record has no null, so it leaves a missing token out, whatever the token rule.
        return replace(self.table.check, empty_is_missing=True)

    def _decode_uniform(self, data: np.ndarray, offsets: np.ndarray, skip: int) -> Decoded | None:
        """None unless all the records are good, and shaped like the first."""
        columns = self.table.columns
        if columns.spelling.click is not None or columns.dense_widths:
            return None
        first = decode_examples(data, offsets[:2], self.table.names)
        if len(offsets) == 1 or first.are_faulty(self.specs)[0]:
            return None
        rows = uniform_rows(first, offsets, self.table, self._check)
        return None if rows is None else Decoded(rows, offsets[:-1], skip + len(rows), 0, [])

    def _decode(self, data: np.ndarray, offsets: np.ndarray, skip: int, limit: int) -> Decoded:
        examples = decode_examples(data, offsets, self.table.names)
        are_faulty = examples.are_faulty(self.specs)
        groups = examples.column_groups([len(names) for names in self.table.names_by_role])
        found = self.table.unchecked(groups, skip, offsets[:-1])

        def why_undecoded(row: int) -> str:
            return examples.fault(row, self.specs) if are_faulty[row] else found.why_undecoded(row)

        undecoded = are_faulty | found.undecoded
        decoded = self._check.keep_good(
            replace(found, undecoded=undecoded, why_undecoded=why_undecoded), limit
        )
        if 1 not in self.table.bag_sizes:
            return decoded
        bags = [feature for feature, size in enumerate(self.table.bag_sizes) if size != 1]
        return replace(decoded, rows=decoded.rows.with_missing_tokens(but=bags))
