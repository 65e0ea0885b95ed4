"""Embeddings over several workers: small tables on each, and the rows of large ones shared out.

A step takes four collectives, however many tables there are. Ids go to the owners, which pool
their rows of each bag; the partial sums come back; their gradients go to the owners; and one sum
covers the dense layers and the small tables. Bags of any length add one more, for their lengths.
"""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from ranking.core.checkpoint.placement import Shard, place_tables
from ranking.core.checkpoint.state import State
from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.torch_backend.collectives import concatenate_across_workers, exchange
from ranking.torch_backend.embeddings.bags import Bags, Selection
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.embeddings.tables import Tables


class ShardedTables:
    """Every worker must call the same methods in the same order."""

    def __init__(
        self, kind: type[Engine], config: Config, features: Features, device: torch.device
    ) -> None:
        rank, sizes = dist.get_rank(), features.vocab_sizes
        placement = place_tables(
            features, dist.get_world_size(), config.cluster.max_replicated_rows
        )
        widths = config.model.stored_widths(features)
        self._rank, self._mean, self._width = rank, config.model.pooling == "mean", max(widths)
        self._sizes = torch.tensor(sizes, dtype=torch.int32, device=device)
        # The parts are sums; only the asking worker knows how many ids a whole bag has.
        self._small, self._own = (
            Tables(kind, parts, sizes, widths, False, config.optimizer.embedding, device)
            for parts in (placement.replicated, placement.shards[rank])
        )
        small = [Shard(feature, 0, sizes[feature]) for feature in placement.replicated]
        self._small_bags = Selection(small, features.bag_sizes, device)
        self._owners = [
            Selection(shards, features.bag_sizes, device) for shards in placement.shards
        ]
        self._shard_features = torch.cat([owner.features for owner in self._owners])
        self._shares: dict[bool, list[int]] = {}

    @property
    def engines(self) -> list[Engine]:
        return self._small.engines + self.own_engines

    @property
    def own_engines(self) -> list[Engine]:
        return self._own.engines

    def state(self) -> State:
        return self._small.state() | self._own.state()

    def pool(self, bags: Bags, is_training: bool) -> Tensor:
        """[B, F, E] for this worker's rows. It keeps what `send_gradients` needs."""
        rows = len(bags.lengths)
        pooled = torch.zeros(*bags.lengths.shape, self._width, device=bags.ids.device)
        self._asked_small = self._small_bags.of(bags)
        pooled.index_copy_(1, self._small_bags.features, self._small.pool(self._asked_small))
        if len(self._shard_features):
            shares = self._shares_of(rows, is_training)
            self._asked_own = self._send_ids(bags, shares)
            answers = self._own.pool(self._asked_own).split(shares)
            parts = exchange(answers, [(rows, len(owner), self._width) for owner in self._owners])
            pooled.index_add_(1, self._shard_features, torch.cat(parts, dim=1))
        if self._mean:
            self._counts = bags.count_below(self._sizes).clamp_(min=1)[:, :, None]
            pooled /= self._counts
        return pooled

    def send_gradients(self, grads: Tensor) -> list[Tensor]:
        """To the shards. Returns the small tables' gradient, to be summed across workers."""
        if self._mean:
            grads = grads / self._counts
        if len(self._shard_features):
            parts = [grads.index_select(1, owner.features) for owner in self._owners]
            shape = len(self._owners[self._rank]), self._width
            received = exchange(parts, [(rows, *shape) for rows in self._shares[True]])
            self._own.receive(self._asked_own, torch.cat(received))
        small_grads = grads.index_select(1, self._small_bags.features)
        return self._small.receive(self._asked_small, small_grads, whole=True)

    def _shares_of(self, rows: int, is_training: bool) -> list[int]:
        """Each worker's rows in a batch. Padding keeps them the same from batch to batch."""
        if is_training not in self._shares:
            own = torch.tensor([rows], device=self._sizes.device)
            self._shares[is_training] = concatenate_across_workers(own).tolist()
        return self._shares[is_training]

    def _send_ids(self, bags: Bags, shares: Sequence[int]) -> Bags:
        """All workers' bags of the features that this one has shards of."""
        asked, own = [owner.of(bags) for owner in self._owners], self._owners[self._rank]
        if bags.is_fixed:
            shapes = [(rows, own.fixed.ids_per_row) for rows in shares]
            return own.fixed.of(torch.cat(exchange([part.ids for part in asked], shapes)))
        parts = exchange([part.lengths for part in asked], [(rows, len(own)) for rows in shares])
        counts = torch.stack([part.sum() for part in parts]).tolist()
        ids = exchange([part.ids for part in asked], [(count,) for count in counts])
        return Bags(torch.cat(ids), torch.cat(parts))
