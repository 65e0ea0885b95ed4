"""A scanned file as a source of numbered rows, which notices if the file has changed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.reader import Reader
from ranking.data.rows import RawRows
from ranking.data.scan.file_index import ROWS_PER_MARK, FileIndex, bad_row_error, crc_of


@dataclass(frozen=True)
class IndexedFile:
    file: Location
    reader: Reader
    index: FileIndex

    @property
    def rows(self) -> int:
        return self.index.statistics.rows

    def read(self, start: int, stop: int) -> RawRows:
        if not self.index.statistics.is_complete:
            return self._read_and_check(start, stop)
        first, before = divmod(start, ROWS_PER_MARK)
        ends = [first, -(-stop // ROWS_PER_MARK)]
        data = self._fetch(*self.index.marks[ends, 0].tolist())
        # Records can be passed over unread only where every one of them is a row.
        skip = before if self.index.findings.records == self.rows else 0
        wanted = before - skip + stop - start
        checks_rows = bool(len(self.index.checksums)) and not isinstance(data, np.ndarray)
        if checks_rows:
            skip, wanted = 0, min(ends[1] * ROWS_PER_MARK, self.rows) - first * ROWS_PER_MARK
        decoded = self.reader.decode(data, skip, wanted)
        is_same = len(decoded.rows) == wanted and decoded.bad_rows <= self.index.findings.bad_rows
        if is_same and len(self.index.checksums):
            initial, final = self.index.checksums[ends].tolist()
            streams = vars(decoded.rows).values() if checks_rows else [data]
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
