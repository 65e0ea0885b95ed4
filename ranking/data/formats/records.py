"""What the formats that are a stream of records, text and TFRecord, have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ranking.core.kernels.jit import kernel
from ranking.data.rows import RawRows

MAX_LISTED_FAULTS = 1000
NO_LIMIT = 2**63 - 1

# What can be wrong with a row, whatever the format.
(
    GOOD,
    BAD_LABEL,
    BAD_WEIGHT,
    BAD_NUMBER,
    BAD_ID,
    ID_BEYOND_TABLE,
    BAD_COUNT,
    BAD_CHECKSUM,
    MALFORMED,
    CUT_SHORT,
    TOO_LONG,
) = range(11)


@dataclass(frozen=True)
class Fault:
    record: int  # counted from 0 within the decoded bytes
    offset: int
    cause: str


@dataclass(frozen=True)
class Decoded:
    rows: RawRows  # the good ones
    offsets: np.ndarray  # int64 [N], where each one's record starts
    records: int  # gone through: good, bad or blank
    bad_rows: int
    faults: list[Fault]  # the first MAX_LISTED_FAULTS of them
    rewritten_tokens: int = 0  # by a spreadsheet, or rounded as floats
    first_rewritten: int = 0  # record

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


class RecordLayout(Protocol):
    @property
    def header_bytes(self) -> int: ...

    def whole_records(self, data: bytes) -> int:
        """How many bytes are complete records. Raises FramingError if the first never can be."""

    def decode(self, data: np.ndarray, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        """Passes over `skip` records unread, then decodes up to `limit` good rows."""

    def place(self, record: int, offset: int) -> str:
        """Words for a position after the header, such as "line 12"."""


def describe_value_fault(code: int, name: str, value: str, table_size: int) -> str:
    return {
        BAD_LABEL: f"the label is {value}; expected 0 or 1",
        BAD_WEIGHT: f"the weight is {value}; expected a finite number, 0 or more",
        BAD_NUMBER: f"{name} is {value}; expected a number",
        BAD_ID: f"{name} is {value}; expected an id, 0 or more (for tokens: data.encoded=false)",
        ID_BEYOND_TABLE: f"{name} has the id {value}, beyond its table of {table_size} rows "
        "(features.vocab_sizes)",
    }[code]


@kernel()
def check_label(value: float) -> int:
    return GOOD if value == 0 or value == 1 else BAD_LABEL


@kernel()
def check_weight(value: float) -> int:
    return GOOD if 0 <= value < 3e38 else BAD_WEIGHT
