"""What the first rows of a file show of its columns, before any of them has a role."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Survey:
    names: Sequence[str]
    cells: Sequence[Sequence[str]]  # each column's first values, spelled out
    counts: Sequence[Sequence[int]]  # how many values it has in each of the first rows
    are_text: Sequence[bool]  # whether it is stored as text, in a format that has numbers too
    is_ordered: bool = True  # else positions mean nothing, as in a TFRecord
    from_folders: int = 0  # so many of the last columns come from the names of folders

    def longest(self, column: int) -> int:
        return max(self.counts[column], default=0)
