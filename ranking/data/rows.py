"""Decoded rows, and the sources that can decode any range of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

MISSING = -1


@dataclass(frozen=True)
class RawRows:
    """N rows as the file holds them, before any transform or hashing."""

    label: np.ndarray  # float32 [N]
    weight: np.ndarray  # float32 [N]
    dense: np.ndarray  # float32 [N, D]; NaN where missing
    tokens: np.ndarray  # int64, bag after bag; tokens or encoded ids, MISSING for an empty cell
    lengths: np.ndarray  # int32 [N, F]

    @staticmethod
    def empty(rows: int, num_dense: int, num_sparse: int, tokens: int) -> "RawRows":
        """Room for a decoder to fill."""
        return RawRows(
            np.empty(rows, np.float32),
            np.empty(rows, np.float32),
            np.empty((rows, num_dense), np.float32),
            np.empty(tokens, np.int64),
            np.empty((rows, num_sparse), np.int32),
        )

    @staticmethod
    def join(parts: Sequence["RawRows"]) -> "RawRows":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return RawRows(*(np.concatenate(column) for column in columns))

    def __len__(self) -> int:
        return len(self.label)

    def first(self, rows: int, tokens: int) -> "RawRows":
        """The part of the room that a decoder has filled."""
        label, weight, dense = self.label[:rows], self.weight[:rows], self.dense[:rows]
        return RawRows(label, weight, dense, self.tokens[:tokens], self.lengths[:rows])

    def slice(self, start: int, stop: int) -> "RawRows":
        rows = slice(start, stop)
        first = int(self.lengths[:start].sum())
        tokens = self.tokens[first : first + int(self.lengths[rows].sum())]
        return RawRows(
            self.label[rows], self.weight[rows], self.dense[rows], tokens, self.lengths[rows]
        )

    def select(self, keep: np.ndarray) -> "RawRows":
        """The rows where `keep`, bool [N], is true."""
        tokens = self.tokens[np.repeat(keep, self.lengths.sum(axis=1))]
        return RawRows(
            self.label[keep], self.weight[keep], self.dense[keep], tokens, self.lengths[keep]
        )


class Source(Protocol):
    @property
    def rows(self) -> int: ...

    def read(self, start: int, stop: int) -> RawRows: ...

    def click_marks(self) -> tuple[np.ndarray, np.ndarray]:
        """Rising row numbers from 0 to `rows`, and the number of clicks before each."""
