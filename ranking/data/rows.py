"""Decoded rows, and the sources that can decode any range of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ranking.core.features import feature_of_each, offsets_of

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

    def _has_empty_bag(self) -> bool:
        return bool(self.lengths.min(initial=1) == 0)  # quicker than `all`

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
        if len(self.tokens) == self.lengths.size and not self._has_empty_bag():  # one in each
            tokens = self.tokens.reshape(self.lengths.shape).compress(keep, axis=0).ravel()
        else:
            tokens = self.tokens[np.repeat(keep, self.lengths.sum(axis=1))]
        dense, lengths = self.dense.compress(keep, axis=0), self.lengths.compress(keep, axis=0)
        return RawRows(self.label[keep], self.weight[keep], dense, tokens, lengths)

    def with_empty_bags(self, features: Sequence[int]) -> "RawRows":
        """For these features, which have one token a row, a missing one becomes an empty bag."""
        if not features:
            return self
        starts = offsets_of(self.lengths)[:-1].reshape(self.lengths.shape)[:, features]
        are_missing, lengths = self.tokens[starts] == MISSING, self.lengths.copy()
        lengths[:, features] = ~are_missing
        return replace(self, tokens=np.delete(self.tokens, starts[are_missing]), lengths=lengths)

    def with_missing_tokens(self, but: Sequence[int]) -> "RawRows":
        """The other way: an empty bag becomes a missing token, `but` for these features."""
        if not self._has_empty_bag():
            return self
        are_empty = self.lengths == 0
        are_empty[:, list(but)] = False
        tokens = np.insert(self.tokens, offsets_of(self.lengths)[:-1][are_empty.ravel()], MISSING)
        return replace(self, tokens=tokens, lengths=self.lengths + are_empty)

    def tokens_by_feature(self) -> list[np.ndarray]:
        """Without the missing ones."""
        feature_of = feature_of_each(self.lengths)
        feature_of[self.tokens == MISSING] = -1
        return [self.tokens[feature_of == at] for at in range(self.lengths.shape[1])]


class Source(Protocol):
    @property
    def rows(self) -> int: ...

    def read(self, start: int, stop: int) -> RawRows: ...

    def click_marks(self) -> tuple[np.ndarray, np.ndarray]:
        """Rising row numbers from 0 to `rows`, and the number of clicks before each."""
