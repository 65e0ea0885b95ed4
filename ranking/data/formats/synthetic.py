"""Rows that look like Criteo's, each computed from its number."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ranking.core.config.settings import SyntheticConfig
from ranking.core.kernels.hashing import below, draw, key_of, normal, unit
from ranking.core.kernels.jit import kernel
from ranking.data.rows import MISSING, Grain, RawRows

# Standard deviations of the hidden logit's three parts, before missing values.
_DENSE_EFFECT, _ID_EFFECT, _PAIR_EFFECT = 0.7, 1.3, 0.5
_SKEW = 0.3  # an id's frequency falls as its rank to the power -(1 + _SKEW)
_BLOCK_ROWS, _BLOCK_CELLS = 16_384, 1 << 23
_ROWS_PER_MARK = 512
_CALIBRATION_ROWS = 65_536


@dataclass(frozen=True)
class SyntheticRows:
    """One encoded id for each feature. `split` names a stream of rows from one hidden model."""

    rows: int
    split: str
    num_dense: int
    vocab_sizes: tuple[int, ...]
    config: SyntheticConfig
    bias: float = 0.0

    @property
    def _columns(self) -> int:
        return self.num_dense + len(self.vocab_sizes)

    def calibrated(self) -> "SyntheticRows":
        """With the bias that gives the configured click rate."""
        sample = replace(self, rows=_CALIBRATION_ROWS, split="calibration", bias=0.0)
        return replace(self, bias=_calibrated_bias(sample))

    def generate(self, start: int, stop: int) -> tuple[RawRows, np.ndarray]:
        """The rows, and [N, 2]: the best possible score, and the best from dense features alone."""
        count, num_sparse = stop - start, len(self.vocab_sizes)
        rows = RawRows.empty(count, self.num_dense, num_sparse, count * num_sparse)
        rows.weight.fill(1)
        rows.lengths.fill(1)
        scores = np.empty((count, 2))
        outputs = (rows.label, rows.dense, rows.tokens.reshape(count, num_sparse), scores)
        key, sizes = key_of(self.config.seed, "rows", self.split), np.array(self.vocab_sizes)
        if self.config.labels == "garden":
            _garden_rows(key, start, sizes, *outputs)
        else:
            model = key_of(self.config.seed, "hidden model")
            _hidden_rows(key, start, sizes, model, self.bias, self.config.missing_rate, *outputs)
        return rows, scores

    def blocks(self) -> Iterator[tuple[int, int]]:
        """Of a bounded size, however many columns there are."""
        marks = _BLOCK_CELLS // self._columns // _ROWS_PER_MARK
        size = min(_BLOCK_ROWS, max(1, marks) * _ROWS_PER_MARK)
        return ((start, min(start + size, self.rows)) for start in range(0, self.rows, size))

    @property
    def grain(self) -> Grain:
        return Grain()

    def with_copies(self) -> "SyntheticRows":
        return self

    def read(self, start: int, stop: int) -> RawRows:
        return self.generate(start, stop)[0]

    def click_marks(self) -> tuple[np.ndarray, np.ndarray]:
        rows, clicks = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
        for start, stop in self.blocks():
            firsts = np.arange(0, stop - start, _ROWS_PER_MARK)
            rows.append(start + np.r_[firsts[1:], stop - start])
            clicks.append(np.add.reduceat(self.read(start, stop).label, firsts).astype(np.int64))
        return np.concatenate(rows), np.cumsum(np.concatenate(clicks))


@functools.lru_cache(maxsize=64)  # the jobs of a sweep ask for the same
def _calibrated_bias(sample: SyntheticRows) -> float:
    logits = np.concatenate([sample.generate(*block)[1][:, 0] for block in sample.blocks()])
    low, high = -50.0, 50.0
    for _ in range(32):
        bias = (low + high) / 2
        rate = np.mean(1 / (1 + np.exp(-logits - bias)))
        low, high = (bias, high) if rate < sample.config.click_rate else (low, bias)
    return bias


@kernel()
def _garden_rows(
    key: int,
    start: int,
    sizes: np.ndarray,
    label: np.ndarray,
    dense: np.ndarray,
    ids: np.ndarray,
    scores: np.ndarray,
) -> None:
    for row in range(len(label)):
        row_key = draw(key, start + row)
        total = 0.0
        for feature in range(dense.shape[1]):
            dense[row, feature] = below(draw(row_key, ~feature), 1 << 24) / (1 << 24)
            total += dense[row, feature]
        for feature in range(len(sizes)):
            ids[row, feature] = below(draw(row_key, feature), sizes[feature])
        scores[row] = total / dense.shape[1]
        label[row] = scores[row, 0] >= 0.5


@kernel()
def _hidden_rows(
    key: int,
    start: int,
    sizes: np.ndarray,
    model: int,
    bias: float,
    missing_rate: float,
    label: np.ndarray,
    dense: np.ndarray,
    ids: np.ndarray,
    scores: np.ndarray,
) -> None:
    """The logit sums the log counts, an effect of each id, and products of neighbouring ids."""
    num_dense, num_sparse = dense.shape[1], len(sizes)
    slopes = np.array([normal(draw(model, ~feature)) for feature in range(num_dense)])
    slopes *= _DENSE_EFFECT / math.sqrt((slopes**2).sum())
    tails = (sizes + 1.0) ** -_SKEW
    for row in range(len(label)):
        row_key = draw(key, start + row)
        dense_part, id_part, pair_part, previous = 0.0, 0.0, 0.0, 0.0
        for feature in range(num_dense):
            bits = draw(row_key, ~feature)
            if unit(draw(bits, 1)) < missing_rate:
                dense[row, feature] = np.nan
                dense_part -= slopes[feature] * 2
            else:
                dense[row, feature] = math.floor(math.exp(2 + normal(bits)))
                dense_part += slopes[feature] * (math.log1p(dense[row, feature]) - 2)
        for feature in range(num_sparse):
            bits, size = draw(row_key, feature), sizes[feature]
            rank = np.int64((1 - unit(bits) * (1 - tails[feature])) ** (-1 / _SKEW)) - 1
            # A large prime scatters the popular ids over the table.
            value = (min(rank, size - 1) + 1) * 2147483647 % size
            ids[row, feature] = value
            if unit(draw(bits, 1)) < missing_rate:
                value, ids[row, feature] = 0, MISSING
            traits = draw(draw(model, feature), value)
            id_part += 2 * unit(traits) - 1
            factor = 2 * unit(draw(traits, 0)) - 1
            pair_part += previous * factor * (feature % 2)
            previous = factor
        logit = bias + dense_part + id_part * _ID_EFFECT * math.sqrt(3 / num_sparse)
        logit += pair_part * _PAIR_EFFECT * 3 / math.sqrt(max(1, num_sparse // 2))
        scores[row, 0], scores[row, 1] = logit, dense_part
        label[row] = unit(draw(row_key, num_sparse)) < 1 / (1 + math.exp(-logit))
