"""A batch's ids, bag by bag."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from ranking.core.batch import NO_ID
from ranking.core.checkpoint.placement import Shard
from ranking.core.features import Features, offsets_of

_MOST_LAYOUTS = 4


@dataclass(frozen=True)
class Bags:
    ids: Tensor  # int32 [N], row after row
    lengths: Tensor  # int32 [B, F]
    fixed_offsets: Tensor | None = None  # where every row has the configured bag sizes

    @property
    def is_fixed(self) -> bool:
        return self.fixed_offsets is not None

    @cached_property
    def offsets(self) -> Tensor:
        if self.fixed_offsets is not None:
            return self.fixed_offsets
        return functional.pad(self.lengths.flatten().cumsum(0), (1, 0))

    @cached_property
    def as_one_feature(self) -> "Bags":
        """The same bags as [B * F, 1]."""
        return Bags(self.ids, self.lengths.reshape(-1, 1), self.offsets)

    def spread(self, by_bag: Tensor) -> Tensor:
        """A value for each id from one for each bag, or each feature: [B, F] or [F] -> [N]."""
        values = by_bag.expand(self.lengths.shape).flatten()
        return values.repeat_interleave(self.lengths.flatten(), output_size=len(self.ids))

    def by_row(self) -> Tensor:
        """The ids as a model gets them: int64 [B, I], or [B, F, longest] padded with NO_ID."""
        if self.is_fixed:
            return zeros_for_no_ids(self.ids.view(len(self.lengths), -1).long())
        places = torch.arange(max(1, int(self.lengths.max())), device=self.ids.device)
        is_used = places < self.lengths[:, :, None]
        return places.new_full(is_used.shape, NO_ID).masked_scatter_(is_used, self.ids.long())

    def count_below(self, sizes: Tensor) -> Tensor:
        """[B, F]: how many ids of each bag lie within their table, of `sizes` [F] rows."""
        present = (self.ids >= 0) & (self.ids < self.spread(sizes))
        before = functional.pad(present.cumsum(0), (1, 0))
        return before.index_select(0, self.offsets).diff().view_as(self.lengths)


def zeros_for_no_ids(ids: Tensor) -> Tensor:
    """In the rows of [B, I] that have none, so that padding may index a model's own table."""
    return ids * (ids != NO_ID).any(dim=1, keepdim=True)


class FixedBags:
    """Makes `Bags` of the same sizes in every row, whose offsets it computes only once."""

    def __init__(self, sizes: Sequence[int], device: torch.device) -> None:
        self.ids_per_row = sum(sizes)
        self._sizes = torch.tensor(sizes, dtype=torch.int32, device=device)
        self._layouts: dict[int, Bags] = {}

    def of(self, ids: Tensor) -> Bags:
        """From ids [B, I]."""
        rows = len(ids)
        if rows not in self._layouts:
            if len(self._layouts) == _MOST_LAYOUTS:  # the first stays: a CUDA graph may read it
                self._layouts.popitem()
            self._layouts[rows] = Bags(ids.new_empty(0), self._sizes.repeat(rows, 1))
        layout = self._layouts[rows]
        return Bags(ids.flatten(), layout.lengths, layout.offsets)


class Selection:
    """The bags of some shards' features, with ids counted from each shard's first row.

    Ids of other rows then lie outside the shard, where the kernels pass over them.
    """

    def __init__(self, shards: Sequence[Shard], features: Features, device: torch.device) -> None:
        def tensor(values: object, dtype: torch.dtype = torch.int32) -> Tensor:
            return torch.tensor(values, dtype=dtype, device=device)

        shards = [replace(s, feature=f) for s in shards for f in features.readers_of(s.feature)]
        bag_sizes = features.bag_sizes
        self.features = tensor([shard.feature for shard in shards], torch.int64)
        self._starts = tensor([shard.start for shard in shards])
        edges = offsets_of(bag_sizes or ())
        columns = [range(*edges[s.feature : s.feature + 2]) for s in shards] if bag_sizes else []
        self._columns = tensor([column for bag in columns for column in bag], torch.int64)
        self._column_starts = tensor(
            [s.start for s, bag in zip(shards, columns, strict=False) for _ in bag]
        )
        self.fixed = FixedBags(list(map(len, columns)), device)

    def __len__(self) -> int:
        return len(self.features)

    def fixed_ids(self, bags: Bags) -> Tensor:
        """[B, I], of bags of the configured sizes."""
        ids = bags.ids.view(len(bags.lengths), -1)
        return ids.index_select(1, self._columns).sub_(self._column_starts)

    def of(self, bags: Bags) -> Bags:
        if bags.is_fixed:
            return self.fixed.of(self.fixed_ids(bags))
        lengths = bags.lengths.index_select(1, self.features)
        places = torch.arange(int(lengths.sum()), device=lengths.device)
        chosen = Bags(places, lengths)
        firsts = bags.offsets[:-1].view_as(bags.lengths).index_select(1, self.features)
        places = places + chosen.spread(firsts - chosen.offsets[:-1].view_as(lengths))
        return Bags(bags.ids[places] - chosen.spread(self._starts), lengths)
