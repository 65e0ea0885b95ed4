"""Which worker holds which rows of each embedding table."""

import math
from dataclasses import dataclass

import numpy as np

from ranking.core.features import Features

# A table is cut until no piece exceeds this part of a worker's fair share of rows or of lookups.
# Smaller pieces balance better, but each one adds a vector to every row's exchange.
_LARGEST_PIECE = 0.35
_LOOKUP_WEIGHT = 0.5  # memory decides whether a model fits at all, and lookups only its speed
_LEVELLING_ROUNDS = 20
_MOST_REFUSALS = 12  # every worker places the tables at its start, so the search is kept short
_SLACK = 1.015, 1.09  # the rows and the lookups, over the mean, that saving a piece may lead to


@dataclass(frozen=True)
class Shard:
    feature: int  # the table's number: 0 for a shared one
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Placement:
    replicated: tuple[int, ...]  # features whose tables every worker holds whole
    shards: tuple[tuple[Shard, ...], ...]  # of the other tables, by worker; one for each at most


def lookups_per_row(features: Features) -> tuple[int, ...]:
    """In each table."""
    lookups = features.bag_sizes or (1,) * features.num_sparse
    return (sum(lookups),) if features.is_shared else lookups


def place_tables(features: Features, workers: int, max_replicated_rows: int) -> Placement:
    """Deals out pieces of the large tables, largest first, each where it adds least to the load."""
    sizes, lookups = features.table_sizes, lookups_per_row(features)
    large = [f for f, size in enumerate(sizes) if size > max_replicated_rows and workers > 1]
    replicated = tuple(feature for feature in range(len(sizes)) if feature not in large)
    costs = np.array([(sizes[f], lookups[f]) for f in large], float).reshape(-1, 2)
    costs *= workers / costs.sum(axis=0).clip(min=1) * (1, _LOOKUP_WEIGHT)  # in fair shares
    counts = [
        min(sizes[feature], math.ceil(cost.max() / _LARGEST_PIECE))
        for feature, cost in zip(large, costs, strict=True)
    ]
    costs /= np.array(counts).reshape(-1, 1)

    loads, owned = np.zeros((workers, 2)), np.zeros((len(large), workers), int)
    for table in np.argsort(-costs.sum(axis=1), kind="stable"):
        for _ in range(counts[table]):
            rank = int(np.argmin(loads @ costs[table]))
            loads[rank] += costs[table]
            owned[table, rank] += 1

    parts = owned.astype(float)
    _level(parts, costs)
    parts = _with_fewer_pieces(parts, costs)

    shards: list[list[Shard]] = [[] for _ in range(workers)]
    for feature, pieces in zip(large, parts, strict=True):
        ends = np.r_[0, np.cumsum(pieces)]
        edges = np.round(ends / ends[-1] * sizes[feature]).astype(int)
        for rank in np.flatnonzero(np.diff(edges)).tolist():
            shards[rank].append(Shard(feature, int(edges[rank]), int(edges[rank + 1])))
    return Placement(replicated, tuple(map(tuple, shards)))


def _with_fewer_pieces(parts: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Takes away each piece that the balance can do without, from the fullest workers first."""

    def imbalance(parts: np.ndarray) -> np.ndarray:
        return np.asarray((parts.T @ costs).max(axis=0) / (1, _LOOKUP_WEIGHT))

    allowed, tried = np.maximum(imbalance(parts), _SLACK), np.zeros(parts.shape, bool)
    refusals = 0
    while refusals < _MOST_REFUSALS:
        held = parts > 0
        tables, ranks = np.nonzero(held & ~tried & (held.sum(axis=1, keepdims=True) > 1))
        if not len(tables):
            break
        # Rounded, so that every processor breaks a tie alike.
        first = np.lexsort((parts[tables, ranks].round(6), -held.sum(axis=0)[ranks]))[0]
        table, rank = tables[first], ranks[first]
        tried[table, rank], trial = True, parts.copy()
        trial[table, rank] = 0
        trial[table] *= parts[table].sum() / trial[table].sum()
        _level(trial, costs)
        if (imbalance(trial) <= allowed).all():
            parts = trial
        else:
            refusals += 1
    return parts


def _level(parts: np.ndarray, costs: np.ndarray) -> None:
    """Moves each table's cuts towards its less loaded owners. `parts` is [tables, workers]."""
    split = np.flatnonzero(np.count_nonzero(parts, axis=1) > 1)
    for _ in range(_LEVELLING_ROUNDS):
        for table in split:
            pieces, cost = parts[table], costs[table]
            owners = np.flatnonzero(pieces)
            pressure = (parts[:, owners].T @ costs) @ cost / (cost @ cost)
            moved = np.maximum(0, pieces[owners] + pressure.mean() - pressure)
            pieces[owners] = moved * pieces.sum() / moved.sum()
