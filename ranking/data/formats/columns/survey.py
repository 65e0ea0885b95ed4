"""What the first rows of a file show of its columns, before any of them has a role."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Survey:
    names: Sequence[str]
    cells: Sequence[Sequence[str] | None]  # each column's first values; None if none can be read
    counts: Sequence[Sequence[int]]  # how many values it has in each of the first rows
    is_ordered: bool = True  # else positions mean nothing, as in a TFRecord

    @property
    def longest(self) -> list[int]:
        return [max(counts, default=0) for counts in self.counts]
