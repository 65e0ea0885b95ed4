"""Embeddings over several workers: small tables on each, and the rows of large ones shared out.

A step takes four collectives, however many tables there are. Ids go to the owners, which pool
their rows of each bag; the partial sums come back; their gradients go to the owners; and one sum
covers the dense layers and the small tables. Bags of any length add one more, for their lengths.
Each runs beside work that does not need it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional

from ranking.core.checkpoint.placement import Shard, place_tables
from ranking.core.checkpoint.state import State
from ranking.core.config.optimizers import most_replicated_rows
from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.torch_backend.collectives import (
    Wait,
    concatenate_across_workers,
    exchange,
    start_exchange,
)
from ranking.torch_backend.embeddings.bags import Bags, Selection
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.embeddings.tables import Tables


@dataclass(frozen=True)
class _Routes:
    """Where a batch's partial sums lie: each owner's [B, its shards], then the small tables'."""

    shares: list[int]  # each worker's rows
    asked: list[int]  # the number of partial sums that each owner has for this worker
    answered: list[int]  # and that this one has for each
    bag_of_part: Tensor
    parts_by_bag: Tensor
    first_parts: Tensor  # of each bag, in `parts_by_bag`


class ShardedTables:
    """Every worker must call the same methods in the same order."""

    def __init__(
        self, kind: type[Engine], config: Config, features: Features, device: torch.device
    ) -> None:
        rank, sizes = dist.get_rank(), features.vocab_sizes
        placement = place_tables(features, dist.get_world_size(), most_replicated_rows(config))
        widths = config.model.stored_widths(features)
        self._rank, self._mean, self._width = rank, config.model.pooling == "mean", max(widths)
        self._sizes = torch.tensor(sizes, dtype=torch.int32, device=device)
        # The parts are sums; only the asking worker knows how many ids a whole bag has.
        self._small, self._own = (
            Tables(kind, parts, sizes, widths, False, config.optimizer.embedding, device)
            for parts in (placement.replicated, placement.shards[rank])
        )
        small = [Shard(feature, 0, sizes[feature]) for feature in placement.replicated]
        self._small_bags = Selection(small, features, device)
        self._owners = [Selection(shards, features, device) for shards in placement.shards]
        self._has_shards = any(placement.shards)
        self._routes: dict[bool, _Routes] = {}

    @property
    def replicated_engines(self) -> list[Engine]:
        return self._small.engines

    @property
    def own_engines(self) -> list[Engine]:
        return self._own.engines

    def state(self) -> State:
        return self._small.state() | self._own.state()

    def pool(self, bags: Bags, dtype: torch.dtype, is_training: bool) -> Tensor:
        """[B, F, E] for this worker's rows. It keeps what `send_gradients` needs."""
        routes = self._routes_of(len(bags.lengths), is_training)
        parts = bags.ids.new_empty(len(routes.bag_of_part), self._width, dtype=dtype)
        of_shards, of_small = parts.tensor_split([sum(routes.asked)])
        if self._has_shards:
            self._asked_own, wait = self._send_ids(bags, routes.shares)
        self._asked_small = self._small_bags.of(bags)
        of_small.copy_(self._small.pool(self._asked_small, dtype).flatten(0, 1))
        if self._has_shards:
            wait()
            answers = self._own.pool(self._asked_own, dtype).flatten(0, 1)
            wait = start_exchange(of_shards, answers, routes.asked, routes.answered)
            if is_training:
                self._own.prepare_update(self._asked_own)
            wait()
        # Unlike `index_add_` on a GPU, it adds a bag's parts in the same order every time.
        pooled = functional.embedding_bag(
            routes.parts_by_bag, parts, routes.first_parts, mode="sum"
        )
        pooled = pooled.view(*bags.lengths.shape, self._width)
        if self._mean:
            self._counts = bags.count_below(self._sizes).clamp_(min=1)[:, :, None]
            pooled /= self._counts
        return pooled

    def send_gradients(self, grads: Tensor) -> tuple[list[Tensor], Wait]:
        """The small tables' gradient, to be summed across workers, and the wait for the shards'."""
        routes = self._routes[True]
        if self._mean:
            grads = grads / self._counts
        parts = grads.flatten(0, 1).index_select(0, routes.bag_of_part)
        of_shards, of_small = parts.tensor_split([sum(routes.asked)])
        receive = self._send_to_owners(of_shards, routes) if self._has_shards else lambda: None
        small_grads = of_small.view(*self._asked_small.lengths.shape, self._width)
        return self._small.receive(self._asked_small, small_grads, whole=True), receive

    def _send_to_owners(self, grads: Tensor, routes: _Routes) -> Wait:
        received = grads.new_empty(*self._asked_own.lengths.shape, self._width)
        wait = start_exchange(received.flatten(0, 1), grads, routes.answered, routes.asked)

        def receive() -> None:
            wait()
            self._own.receive(self._asked_own, received)

        return receive

    def _routes_of(self, rows: int, is_training: bool) -> _Routes:
        """Padding keeps each worker's rows the same from batch to batch."""
        if is_training not in self._routes:
            device, features = self._sizes.device, len(self._sizes)
            shares = concatenate_across_workers(torch.tensor([rows], device=device)).tolist()
            firsts = torch.arange(rows, device=device)[:, None] * features
            holders = [*self._owners, self._small_bags]
            bags = torch.cat([(firsts + holder.features).flatten() for holder in holders])
            rising, order = bags.sort(stable=True)
            self._routes[is_training] = _Routes(
                shares,
                [rows * len(owner) for owner in self._owners],
                [share * len(self._owners[self._rank]) for share in shares],
                bags,
                order,
                torch.searchsorted(rising, torch.arange(rows * features, device=device)),
            )
        return self._routes[is_training]

    def _send_ids(self, bags: Bags, shares: Sequence[int]) -> tuple[Bags, Wait]:
        """All workers' bags of the features that this one has shards of, once the wait is over."""
        own = self._owners[self._rank]
        if bags.is_fixed:
            sent = [owner.fixed_ids(bags).flatten() for owner in self._owners]
            counts = [rows * own.fixed.ids_per_row for rows in shares]
            ids = bags.ids.new_empty(sum(counts))
            received = own.fixed.of(ids.view(sum(shares), own.fixed.ids_per_row))
        else:
            asked = [owner.of(bags) for owner in self._owners]
            sent, shapes = [part.ids for part in asked], [(rows, len(own)) for rows in shares]
            lengths = exchange([part.lengths for part in asked], shapes)
            counts = torch.stack([part.sum() for part in lengths]).tolist()
            ids = bags.ids.new_empty(sum(counts))
            received = Bags(ids, torch.cat(lengths))
        return received, start_exchange(ids, torch.cat(sent), counts, list(map(len, sent)))
