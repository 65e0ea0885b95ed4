"""Decoded rows, and the sources that can decode any range of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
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
    # [F], where a decoder has seen that none is missing, and has left them int32. It spares the
    # check and the encoding a pass each, which is most of the work where bags are large.
    highest_ids: np.ndarray | None = None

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
        columns = zip(*(part.arrays() for part in parts), strict=True)
        return RawRows(*(np.concatenate(column) for column in columns))

    def __len__(self) -> int:
        return len(self.label)

    def arrays(self) -> tuple[np.ndarray, ...]:
        tokens = self.tokens.astype(np.int64, copy=False)
        return self.label, self.weight, self.dense, tokens, self.lengths

    def _has_empty_bag(self) -> bool:
        return self.highest_ids is None and self.lengths.min(initial=1) == 0  # quicker than `all`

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
        tokens = self.tokens.astype(np.int64, copy=False)
        return [tokens[feature_of == at] for at in range(self.lengths.shape[1])]


@dataclass(frozen=True)
class Grain:
    """How a source is best read."""

    # Few enough to stay in the processor's cache from pass to pass, and still two whole chunks.
    read_rows: int = 4096
    gap_rows: int = 256  # decoding so few unwanted rows costs less than another read
    is_remote: bool = False
    # Rising row numbers from 0 to the end, where a little of the span between two costs about as
    # much as all of it: a Parquet row group, or what is worth a request.
    seams: np.ndarray | None = None

    def with_seams(self, seams: np.ndarray, rows: int) -> "Grain":
        """Those that lie within so many rows, and leave spans of a whole read or more."""
        least, kept = self.read_rows, [0]
        for seam in seams[seams <= rows - least].tolist():
            if seam >= kept[-1] + least:
                kept.append(seam)
        return replace(self, seams=np.array([*kept, rows]))

    def cut(self, rows: int, size: int) -> list[range]:
        """Tasks of about `size` rows, or of a span if that is longer."""
        edges = [*range(0, rows, size), rows]
        if self.seams is not None:
            edges = np.unique(self.seams[np.searchsorted(self.seams, edges)]).tolist()
        return [range(start, stop) for start, stop in pairwise(edges)]


class Source(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def grain(self) -> Grain: ...

    def with_copies(self) -> "Source":
        """Reading from copies in the cache, made now, of the files that have large row groups."""

    def read(self, start: int, stop: int) -> RawRows: ...

    def click_marks(self) -> tuple[np.ndarray, np.ndarray]:
        """Rising row numbers from 0 to `rows`, and the number of clicks before each."""
