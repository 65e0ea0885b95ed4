"""What decoding a run of records gives, in any format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ranking.data.rows import RawRows

MAX_LISTED_FAULTS = 1000
NO_LIMIT = 2**63 - 1


@dataclass(frozen=True)
class Fault:
    record: int  # counted from 0 within the decoded bytes
    offset: int
    cause: str
    remedy: str = ""  # where the row is likely sound, and should not be skipped


@dataclass(frozen=True)
class Decoded:
    rows: RawRows  # the good ones
    offsets: np.ndarray  # int64 [N], where each one's record starts
    records: int  # gone through: good, bad or blank
    bad_rows: int
    faults: list[Fault]  # the first MAX_LISTED_FAULTS of them
    rewritten_tokens: int = 0  # by a spreadsheet, or rounded as floats
    first_rewritten: int = 0  # record

    def moved_on(self, rows: int) -> "Decoded":
        """As if so many rows came first, in a format whose unit is the row."""
        faults = [replace(f, record=f.record + rows, offset=f.offset + rows) for f in self.faults]
        return replace(
            self,
            offsets=self.offsets + rows,
            records=self.records + rows,
            faults=faults,
            first_rewritten=self.first_rewritten + rows,
        )

    @staticmethod
    def join(parts: Sequence["Decoded"]) -> "Decoded":
        """Of consecutive parts, which all count records and offsets from the same start."""
        if len(parts) == 1:
            return parts[0]
        return Decoded(
            RawRows.join([part.rows for part in parts]),
            np.concatenate([part.offsets for part in parts]),
            parts[-1].records,
            sum(part.bad_rows for part in parts),
            [fault for part in parts for fault in part.faults][:MAX_LISTED_FAULTS],
            sum(part.rewritten_tokens for part in parts),
            next((part.first_rewritten for part in parts if part.rewritten_tokens), 0),
        )


class FramingError(Exception):
    """The next record cannot be found, so nothing after it can be read or counted."""
