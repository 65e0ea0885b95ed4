"""The tables that one worker holds, of any widths."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ranking.core.checkpoint.placement import Shard
from ranking.core.checkpoint.state import State
from ranking.core.checkpoint.tables import group_by_width
from ranking.core.config.settings import EmbeddingOptimizerConfig
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.optimizers import StepScalars
from ranking.torch_backend.state import state_tensor


class Tables:
    """One engine for each width.

    `parts` are whole tables, by their feature, or shards. `vocab_sizes` and `widths` are of the
    whole model, and pooled vectors are padded with zeros to its widest.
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
        self._groups = group_by_width(vocab_sizes, widths, parts)
        self._engines = {
            group.width: kind(group.sizes, group.width, is_mean, optimizer, device)
            for group in self._groups
        }

    def state(self) -> State:
        state: State = {}
        for group in self._groups:
            engine = self._engines[group.width]
            slots = {slot: state_tensor(values) for slot, values in engine.slots.items()}
            state |= group.state(state_tensor(engine.table), slots, self._optimizer)
        return state

    def pool(self, bags: Bags) -> Tensor:
        """[B, F, E]; an empty bag gives zeros."""
        if self._width in self._engines:
            pooled = self._engines[self._width].pool(bags)
        else:
            pooled = torch.zeros(*bags.lengths.shape, self._width, device=bags.ids.device)
        for width, engine in self._engines.items():
            if width < self._width:
                pooled[:, :, :width] += engine.pool(bags)
        return pooled

    def update(self, bags: Bags, grads: Tensor, scalars: StepScalars) -> None:
        for width, engine in self._engines.items():
            engine.update(bags, grads[:, :, :width], scalars)

    def whole_gradients(self, bags: Bags, grads: Tensor) -> list[Tensor]:
        engines = self._engines.items()
        return [engine.whole_gradient(bags, grads[:, :, :width]) for width, engine in engines]

    def apply_whole_gradients(self, scalars: StepScalars) -> None:
        for engine in self._engines.values():
            engine.apply_whole_gradient(scalars)
