"""Facts about rows, gathered in pieces and merged in constant memory."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numba.cpython.unsafe import numbers

from ranking.core.kernels.hashing import draw
from ranking.core.kernels.jit import kernel
from ranking.data.rows import MISSING, RawRows

_SKETCH_BITS = 12  # HyperLogLog's error is about 1.6% at this size
_DIGEST_BASE = 0x100000001B3
SAMPLED_ROWS = 2048
NO_SKETCHES, _NO_HASHES = np.empty(0, np.uint8), np.empty(0, np.int64)
_trailing_zeros: Any = numbers.trailing_zeros  # Numba annotates it as the compiler calls it


@dataclass(frozen=True)
class Statistics:
    rows: int
    clicks: int
    digest: int  # of the values in order, however they were cut into files and pieces
    dense_missing: np.ndarray  # [D]
    dense_min: np.ndarray
    dense_max: np.ndarray
    tokens: np.ndarray  # [F], how many, missing ones included
    sparse_missing: np.ndarray  # rows without a token
    token_max: np.ndarray
    bag_min: np.ndarray
    bag_max: np.ndarray
    sketches: np.ndarray  # uint8 [F, 2^_SKETCH_BITS]
    # If not, only `rows` and the bag sizes are of all the rows; the rest is of each file's first.
    is_complete: bool = True
    # Beside encoded ids, a dense -1 counts as missing above. [D], or 0 in a scan of version 1.
    dense_minus_ones: np.ndarray | int = 0
    # int64 [N, 2]: the lowest hashes of rows, with the rows' numbers. Equal rows are chosen alike.
    row_sample: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))

    @staticmethod
    def of(rows: RawRows, encoded: bool = False) -> "Statistics":
        are_marks = np.zeros(rows.dense.shape, bool)
        if encoded:
            are_marks = rows.dense == -1
            rows = replace(rows, dense=np.where(are_marks, np.float32("nan"), rows.dense))
        hashes = np.empty(len(rows), np.int64)
        features = rows.lengths.shape[1]
        sparse_missing, token_max = np.zeros(features, np.int64), np.full(features, MISSING)
        sketches = np.zeros((features, 1 << _SKETCH_BITS), np.uint8)
        digest = _summarize(
            rows.label,
            rows.weight,
            rows.dense,
            rows.tokens,
            rows.lengths,
            sparse_missing,
            token_max,
            sketches,
            hashes,
        )
        return Statistics(
            rows=len(rows),
            clicks=int(np.count_nonzero(rows.label)),
            digest=int(digest),
            dense_missing=np.isnan(rows.dense).sum(axis=0),
            dense_min=np.fmin.reduce(rows.dense, axis=0, initial=np.inf),
            dense_max=np.fmax.reduce(rows.dense, axis=0, initial=-np.inf),
            tokens=rows.lengths.sum(axis=0),
            sparse_missing=sparse_missing,
            token_max=token_max,
            bag_min=rows.lengths.min(axis=0, initial=2**31 - 1),
            bag_max=rows.lengths.max(axis=0, initial=0),
            sketches=sketches,
            dense_minus_ones=are_marks.sum(axis=0),
            row_sample=_lowest(np.column_stack([hashes, np.arange(len(rows))])),
        )

    @staticmethod
    def of_nothing(num_dense: int, num_sparse: int) -> "Statistics":
        return Statistics.of(RawRows.empty(0, num_dense, num_sparse, 0))

    def then(self, later: "Statistics") -> "Statistics":
        return Statistics(
            rows=self.rows + later.rows,
            clicks=self.clicks + later.clicks,
            digest=(self.digest * pow(_DIGEST_BASE, later.rows, 2**64) + later.digest) % 2**64,
            dense_missing=self.dense_missing + later.dense_missing,
            dense_min=np.minimum(self.dense_min, later.dense_min),
            dense_max=np.maximum(self.dense_max, later.dense_max),
            tokens=self.tokens + later.tokens,
            sparse_missing=self.sparse_missing + later.sparse_missing,
            token_max=np.maximum(self.token_max, later.token_max),
            bag_min=np.minimum(self.bag_min, later.bag_min),
            bag_max=np.maximum(self.bag_max, later.bag_max),
            sketches=merged_sketches(self.sketches, later.sketches),
            is_complete=self.is_complete and later.is_complete,
            dense_minus_ones=self.dense_minus_ones + later.dense_minus_ones,
            row_sample=_lowest(
                np.vstack([self.row_sample, later.row_sample + np.r_[0, self.rows]])
            ),
        )

    def standing_for(self, rows: int) -> "Statistics":
        """This, as a sample of the first of so many rows."""
        digest = (self.digest * _DIGEST_BASE + rows) % 2**64
        return replace(self, rows=rows, digest=digest, is_complete=False)

    def without_sketches(self) -> "Statistics":
        return replace(self, sketches=NO_SKETCHES, row_sample=self.row_sample[:0].copy())

    @property
    def has_lower_than_minus_one(self) -> np.ndarray:
        """bool [D]. There -1 is a value like the others, and not Model Garden's mark."""
        return np.asarray(self.dense_min < -1)

    def cardinalities(self) -> list[int]:
        """Each feature's number of distinct tokens, estimated."""
        size = 1 << _SKETCH_BITS
        estimates = []
        for sketch in self.sketches:
            estimate = 0.7213 / (1 + 1.079 / size) * size**2 / np.exp2(-1.0 * sketch).sum()
            unused = size - np.count_nonzero(sketch)
            if estimate <= 2.5 * size and unused:
                estimate = size * math.log(size / unused)
            estimates.append(round(estimate))
        return estimates


def merged_sketches(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Either may be NO_SKETCHES."""
    return np.maximum(one, other) if one.size and other.size else one if one.size else other


def sharing_sketches(parts: Sequence[Statistics]) -> tuple[np.ndarray, list[Statistics]]:
    """The sketches of all, and each without its own or any row that a sample of all would lack.

    Whatever includes all of them, in any order, still comes to the same.
    """
    hashes = np.sort(np.concatenate([_NO_HASHES, *(part.row_sample[:, 0] for part in parts)]))
    highest = hashes[:SAMPLED_ROWS].max(initial=-(2**63))
    return functools.reduce(merged_sketches, (part.sketches for part in parts), NO_SKETCHES), [
        replace(p, sketches=NO_SKETCHES, row_sample=p.row_sample[p.row_sample[:, 0] <= highest])
        for p in parts
    ]


def _lowest(sample: np.ndarray) -> np.ndarray:
    if len(sample) <= SAMPLED_ROWS:
        return sample
    return sample[np.argpartition(sample[:, 0], SAMPLED_ROWS)[:SAMPLED_ROWS]]


@kernel()
def _summarize(
    label: np.ndarray,
    weight: np.ndarray,
    dense: np.ndarray,
    tokens: np.ndarray,
    lengths: np.ndarray,
    missing: np.ndarray,
    token_max: np.ndarray,
    sketches: np.ndarray,
    hashes: np.ndarray,
) -> np.uint64:
    digest, position = np.uint64(0), 0
    for row in range(len(label)):
        row_hash = np.uint64(0)
        for feature in range(dense.shape[1]):
            value = np.float32(dense[row, feature])
            if not np.isnan(value):
                row_hash += draw(~feature << 32, np.int64(value.view(np.int32)))
        for feature in range(lengths.shape[1]):
            is_missing = True
            for _ in range(lengths[row, feature]):
                token = tokens[np.uintp(position)]
                position += 1
                if token != MISSING:
                    is_missing = False
                    token_max[feature] = max(token_max[feature], token)
                    bits = draw(feature, token)
                    row_hash += bits
                    register = bits >> np.uint64(64 - _SKETCH_BITS)
                    rank = np.uint8(_trailing_zeros(bits | np.uint64(1 << 50)) + 1)
                    sketches[feature, register] = max(sketches[feature, register], rank)
            missing[feature] += is_missing
        hashes[row] = np.int64(draw(row_hash, np.int64(label[row])))  # whatever its weight
        row_hash += draw(np.int64(label[row]), np.int64(np.float32(weight[row]).view(np.int32)))
        digest = digest * np.uint64(_DIGEST_BASE) + row_hash
    return digest
