"""A scanned file as a source of numbered rows, which notices if the file has changed."""

import functools
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.reader import InGroups, Reader
from ranking.data.formats.record_file import RecordFile
from ranking.data.rows import Grain, RawRows
from ranking.data.scan.file_index import ROWS_PER_MARK, FileIndex, bad_row_error, crc_of

# Each column of a table costs some calls in each read, and each request to a store its latency.
_TABLE_READ_ROWS, _REMOTE_READ_ROWS = 32_768, 65_536
_VALUES_A_ROW = 256  # wider rows are read in proportionally fewer
_LONGEST_SPAN = 1 << 21  # a task holds one


@dataclass(frozen=True)
class IndexedFile:
    file: Location
    reader: Reader
    index: FileIndex

    @property
    def rows(self) -> int:
        return self.index.statistics.rows

    @functools.cached_property
    def grain(self) -> Grain:
        reader, is_remote = self.reader, not self.file.stored_in.is_local
        if isinstance(reader, RecordFile) and not is_remote:
            return Grain()
        statistics, rows = (
            self.index.statistics,
            _REMOTE_READ_ROWS if is_remote else _TABLE_READ_ROWS,
        )
        values = len(statistics.dense_min) + int(statistics.bag_max.sum())
        rows = max(Grain.read_rows, rows >> (values // _VALUES_A_ROW).bit_length())
        grain = Grain(rows, rows // 4, is_remote=True) if is_remote else Grain(rows)
        if not (is_remote or isinstance(reader, InGroups)):
            return grain
        seams = np.arange(0, self.rows, grain.read_rows)
        if isinstance(reader, InGroups):
            edges = reader.edges.tolist()
            seams = np.concatenate([np.arange(*group, _LONGEST_SPAN) for group in pairwise(edges)])
            if self.index.findings.bad_rows:  # then a read starts at the mark before it
                seams = np.searchsorted(self.index.marks[:, 0], seams) * ROWS_PER_MARK
        return grain.with_seams(seams, self.rows)

    def with_copies(self) -> "IndexedFile":
        if not isinstance(self.reader, InGroups):
            return self
        return replace(self, reader=self.reader.with_copy(self.rows + self.index.findings.bad_rows))

    def read(self, start: int, stop: int) -> RawRows:
        if not self.index.statistics.is_complete:
            return self._read_and_check(start, stop)
        first, before = divmod(start, ROWS_PER_MARK)
        ends = [first, -(-stop // ROWS_PER_MARK)]
        # Records can be passed over unread only where every one of them is a row.
        are_all_rows = self.index.findings.records == self.rows
        if are_all_rows and isinstance(self.reader, InGroups) and not len(self.index.checksums):
            data, before = self._fetch(start, stop), 0  # a mark may lie in the group before
        else:
            data = self._fetch(*self.index.marks[ends, 0].tolist())
        skip = before if are_all_rows else 0
        wanted = before - skip + stop - start
        checks_rows = bool(len(self.index.checksums)) and not isinstance(data, np.ndarray)
        if checks_rows:
            skip, wanted = 0, min(ends[1] * ROWS_PER_MARK, self.rows) - first * ROWS_PER_MARK
        decoded = self.reader.decode(data, skip, wanted)
        is_same = len(decoded.rows) == wanted and decoded.bad_rows <= self.index.findings.bad_rows
        if is_same and len(self.index.checksums):
            initial, final = self.index.checksums[ends].tolist()
            streams = decoded.rows.arrays() if checks_rows else [data]
            is_same = list(map(crc_of, streams, initial)) == final
        if not is_same:
            cause = f" ({decoded.faults[0].cause})" if decoded.faults else ""
            raise DataError(
                f"{self.file} has changed since it was scanned, near row {start + 1}{cause}.\n"
                "Restore it, or touch it to have it scanned anew. To mend a prepared shard, "
                "repeat the prepare command."
            )
        if wanted == stop - start:
            return decoded.rows
        return decoded.rows.slice(before - skip, before - skip + stop - start)

    def _read_and_check(self, start: int, stop: int) -> RawRows:
        """Where no scan has seen the rows."""
        decoded = self.reader.decode(self._fetch(start, stop))
        if decoded.faults:
            fault = decoded.faults[0]
            place = self.reader.place(start + fault.record, start + fault.offset)
            raise bad_row_error(self.file, place, fault, decoded)
        return decoded.rows

    def _fetch(self, start: int, stop: int) -> Any:
        try:
            return self.reader.fetch(start, stop, self.index.seek_points)
        except OSError as error:
            raise DataError(f"cannot read {self.file} any more: {error}") from None

    def click_marks(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.index.statistics.is_complete:
            raise ValueError(f"the clicks of {self.file} were not counted: it needs a full scan")
        rows = np.minimum(np.arange(len(self.index.marks)) * ROWS_PER_MARK, self.rows)
        return rows, self.index.marks[:, 1]
