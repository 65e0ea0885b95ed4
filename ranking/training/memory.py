"""What each worker holds and exchanges, by arithmetic, and the memory that it has."""

import math
import resource
from dataclasses import dataclass
from functools import cached_property

from ranking.core.checkpoint.placement import Placement, lookups_per_row, place_tables
from ranking.core.config.optimizers import kind_of, most_replicated_rows, state_width
from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.core.system.machine import gpu_memory_bytes, memory_bytes

GIB = 2**30
# The address space that each takes as it loads, at the least.
_LOADED_BYTES = {"torch": 3 * GIB // 4, "keras": 2 * GIB}


@dataclass(frozen=True)
class TableBudget:
    config: Config
    features: Features

    @property
    def workers(self) -> int:
        return max(1, self.config.cluster.num_workers)

    @property
    def may_use_host_memory(self) -> bool:
        """TorchRec keeps there the tables that a GPU has no room for."""
        return self.config.trainer.embedding_kernels == "torchrec" and self.config.cluster.use_gpu

    @cached_property
    def placement(self) -> Placement:
        is_mirrored = self.config.framework == "keras"
        limit = max(self.features.vocab_sizes) if is_mirrored else most_replicated_rows(self.config)
        return place_tables(self.features, self.workers, limit)

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return self.config.model.stored_widths(self.features)

    def rows(self) -> list[int]:
        """For each worker, as are the lists below."""
        return [sum(rows for rows, _ in tables) for tables in self._held()]

    def table_bytes(self) -> list[int]:
        return [
            4 * sum(rows * (width + state_width(self.config, width)) for rows, width in tables)
            for tables in self._held()
        ]

    def _held(self) -> list[list[tuple[int, int]]]:
        """The rows and the width of each table or shard."""
        return [
            self._replicated() + [(shard.rows, self.widths[shard.feature]) for shard in own]
            for own in self.placement.shards
        ]

    def _replicated(self) -> list[tuple[int, int]]:
        return [(self.features.vocab_sizes[f], self.widths[f]) for f in self.placement.replicated]

    def lookups(self) -> list[float]:
        """For each row of the global batch, if ids are spread evenly over a table."""
        sizes, bags, placement = (
            self.features.vocab_sizes,
            lookups_per_row(self.features),
            self.placement,
        )
        local = sum(bags[feature] for feature in placement.replicated) / self.workers
        return [
            local + sum(bags[s.feature] * s.rows / sizes[s.feature] for s in own)
            for own in placement.shards
        ]

    def bytes_sent(self, shares: list[int], dense_parameters: int) -> list[int]:
        """In a Torch step, where worker w has `shares[w]` rows and sums go round a ring."""
        width, bags, shards = (
            max(self.widths),
            lookups_per_row(self.features),
            self.placement.shards,
        )
        scalars = 2 if self.config.optimizer.clip_norm else 1  # the loss, and the shards' norm
        gradients = dense_parameters + sum(map(math.prod, self._replicated()))
        if kind_of(self.config.optimizer.embedding).is_lazy:  # whether each row is used
            gradients += sum(rows for rows, _ in self._replicated())
        precision, on_gpu = self.config.trainer.precision, self.config.cluster.use_gpu
        size = 2 if precision == "bf16" or (precision == "auto" and on_gpu) else 4
        sums = [(scalars + gradients, 4)] if size == 4 else [(scalars, 4), (gradients, size)]
        ring = sum(2 * count * (self.workers - 1) // self.workers * each for count, each in sums)
        vector = width * size * len(self.features.readers_of(0))  # for a row, from one shard
        asked = [sum(4 * bags[shard.feature] + vector for shard in own) for own in shards]
        return [
            ring + rows * (sum(asked) - asked[rank]) + (sum(shares) - rows) * len(own) * vector
            for rank, (rows, own) in enumerate(zip(shares, shards, strict=True))
        ]


def memory_for_a_worker(config: Config, workers_here: int) -> int | None:
    """None if unknown, as it is where `workers_here` is 0."""
    if config.cluster.worker_memory_gib != "auto":
        return int(config.cluster.worker_memory_gib * GIB)
    if not workers_here:
        return None
    if config.cluster.use_gpu:
        return gpu_memory_bytes()
    share, left = memory_bytes() // workers_here, _address_space_left(config)
    return share if left is None else min(share, left)


def _address_space_left(config: Config) -> int | None:
    """Under `ulimit -v`. TensorFlow may crash on reaching that limit, and not raise."""
    cap, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if cap == resource.RLIM_INFINITY else max(0, cap - _LOADED_BYTES[config.framework])


def describe_memory(config: Config, available: int) -> str:
    is_capped = available == _address_space_left(config)
    origin = "ulimit -v, less the framework" if is_capped else "cluster.worker_memory_gib"
    return f"{available / GIB:,.2f} GiB ({origin})"
