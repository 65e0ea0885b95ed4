"""The tables that one worker holds, of any widths."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ranking.core.checkpoint.placement import Shard
from ranking.core.checkpoint.state import AVERAGE, State
from ranking.core.checkpoint.tables import group_by_width
from ranking.core.config.settings import EmbeddingOptimizerConfig
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.state import state_tensor


class Tables:
    """One engine for each width.

    `parts` are whole tables, by their feature, or shards. `vocab_sizes` and `widths` are of the
    whole model, and pooled vectors are padded with zeros to its widest. Bags have a feature for
    each part, or any number of features that all read the only one.
    """

    def __init__(
        self,
        kind: type[Engine],
        parts: Sequence[int | Shard],
        vocab_sizes: Sequence[int],
        widths: Sequence[int],
        is_mean: bool,
        optimizer: EmbeddingOptimizerConfig,
        device: torch.device,
    ) -> None:
        self._width, self._optimizer = max(widths), optimizer
        self._has_one_part = len(parts) == 1
        self._groups = group_by_width(vocab_sizes, widths, parts)
        self._engines = {
            group.width: kind(group.sizes, group.width, is_mean, optimizer, device)
            for group in self._groups
        }

    @property
    def engines(self) -> list[Engine]:
        return list(self._engines.values())

    def state(self) -> State:
        state: State = {}
        for group in self._groups:
            engine = self._engines[group.width]
            slots = {slot: state_tensor(values) for slot, values in engine.slots.items()}
            if engine.average is not None:
                slots[AVERAGE] = state_tensor(engine.average)
            state |= group.state(state_tensor(engine.table), slots, self._optimizer)
        return state

    def pool(self, bags: Bags, dtype: torch.dtype = torch.float32) -> Tensor:
        """[B, F, E]; an empty bag gives zeros."""
        own = self._by_part(bags)
        if self._width in self._engines:
            pooled = self._engines[self._width].pool(own, dtype)
        else:
            pooled = bags.ids.new_zeros(*own.lengths.shape, self._width, dtype=dtype)
        for width, engine in self._engines.items():
            if width < self._width:
                pooled[:, :, :width] += engine.pool(own, dtype)
        return pooled.view(*bags.lengths.shape, self._width)

    def prepare_update(self, bags: Bags) -> None:
        for engine in self.engines:
            engine.prepare_update(self._by_part(bags))

    def receive(self, bags: Bags, grads: Tensor, whole: bool = False) -> list[Tensor]:
        """As `Engine.receive`, for each."""
        engines, bags = self._engines.items(), self._by_part(bags)
        grads = grads.reshape(*bags.lengths.shape, self._width)
        kept = [engine.receive(bags, grads[:, :, :width], whole) for width, engine in engines]
        return [gradient for gradient in kept if gradient is not None]

    def _by_part(self, bags: Bags) -> Bags:
        """To an engine, the features that share a table are one, so a row gets one update."""
        return bags.as_one_feature if self._has_one_part else bags
