"""The tables of each width lie in one tensor, so that no step does work for each table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.initializers import Initializer
from ranking.core.checkpoint.placement import Shard
from ranking.core.checkpoint.state import State, StateTensor
from ranking.core.config.settings import EmbeddingOptimizerConfig
from ranking.core.features import offsets_of


@dataclass(frozen=True)
class TableGroup:
    """The parts of one width, one below the other. Those of other widths have no rows here."""

    width: int
    parts: Sequence[int | Shard]  # whole tables, by their feature, or shards
    sizes: tuple[int, ...]  # the rows of each part
    vocab_sizes: Sequence[int]  # of the whole model

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Of each part, and then the end: [parts + 1]."""
        return offsets_of(self.sizes)

    def state(
        self,
        table: StateTensor,
        slots: Mapping[str, StateTensor],
        optimizer: EmbeddingOptimizerConfig,
    ) -> State:
        """Names each part of the stacked tensors as a checkpoint does."""
        state = self._split(table, "", initializers.table)
        for slot, values in slots.items():
            state |= self._split(values, f":{slot}", initializers.slot(slot, optimizer))
        return state

    def _split(self, stacked: StateTensor, suffix: str, initializer: Initializer) -> State:
        places = zip(self.parts, self.first_rows[:-1].tolist(), self.sizes, strict=True)
        return {
            f"embeddings.{_feature_of(part)}{suffix}": self._view(stacked, part, first, initializer)
            for part, first, rows in places
            if rows
        }

    def _view(
        self, stacked: StateTensor, part: int | Shard, first: int, initializer: Initializer
    ) -> StateTensor:
        shard = range(part.start, part.stop) if isinstance(part, Shard) else None
        shift = first - shard.start if shard else first
        return StateTensor(
            (self.vocab_sizes[_feature_of(part)], *stacked.shape[1:]),
            lambda start, stop: stacked.read(start + shift, stop + shift),
            lambda start, values: stacked.write(start + shift, values),
            shard,
            initializer,
        )


def group_by_width(
    vocab_sizes: Sequence[int], widths: Sequence[int], parts: Sequence[int | Shard] | None = None
) -> list[TableGroup]:
    """By rising width. Without `parts`, of all the tables."""
    parts = range(len(vocab_sizes)) if parts is None else parts
    shapes = [
        (part.rows if isinstance(part, Shard) else vocab_sizes[part], widths[_feature_of(part)])
        for part in parts
    ]
    return [
        TableGroup(width, parts, tuple(n if own == width else 0 for n, own in shapes), vocab_sizes)
        for width in sorted({width for _, width in shapes})
    ]


def _feature_of(part: int | Shard) -> int:
    return part.feature if isinstance(part, Shard) else part
