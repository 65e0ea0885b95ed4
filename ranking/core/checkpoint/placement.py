"""Which worker holds which rows of each embedding table."""

import math
from dataclasses import dataclass

import numpy as np

from ranking.core.features import Features

# A table is cut until no piece exceeds this part of a worker's fair share of rows or of lookups.
# Smaller pieces balance better, but each one adds a vector to every row's exchange.
_LARGEST_PIECE = 0.35
_LOOKUP_WEIGHT = 0.5  # memory decides whether a model fits at all, and lookups only its speed
_LEVELLING_ROUNDS = 10


@dataclass(frozen=True)
class Shard:
    feature: int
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
    return features.bag_sizes or (1,) * features.num_sparse


def place_tables(features: Features, workers: int, max_replicated_rows: int) -> Placement:
    """Deals out pieces of the large tables, largest first, each where it adds least to the load."""
    sizes, lookups = features.vocab_sizes, lookups_per_row(features)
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

    shards: list[list[Shard]] = [[] for _ in range(workers)]
    for feature, pieces in zip(large, parts, strict=True):
        ends = np.r_[0, np.cumsum(pieces)]
        edges = np.round(ends / ends[-1] * sizes[feature]).astype(int)
        for rank in np.flatnonzero(np.diff(edges)).tolist():
            shards[rank].append(Shard(feature, int(edges[rank]), int(edges[rank + 1])))
    return Placement(replicated, tuple(map(tuple, shards)))


def _level(parts: np.ndarray, costs: np.ndarray) -> None:
    """Moves each table's cuts towards its less loaded owners. `parts` is [tables, workers]."""
    for _ in range(_LEVELLING_ROUNDS):
        for pieces, cost in zip(parts, costs, strict=True):
            owners = np.flatnonzero(pieces)
            pressure = (parts[:, owners].T @ costs) @ cost / (cost @ cost)
            moved = np.maximum(0, pieces[owners] + pressure.mean() - pressure)
            pieces[owners] = moved * pieces.sum() / moved.sum()
