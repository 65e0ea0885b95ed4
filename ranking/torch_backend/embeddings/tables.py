"""The tables that one worker holds, of any widths."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ranking.core.checkpoint.placement import Shard
from ranking.core.checkpoint.state import State
from ranking.core.config.settings import EmbeddingOptimizerConfig
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.reference import Embeddings
from ranking.torch_backend.optimizers import Pace


class Tables:
    """One `Embeddings` for each width, in which the tables of other widths have no rows.

    `parts` are whole tables, by their feature, or shards. `vocab_sizes` and `widths` are of the
    whole model, and pooled vectors are padded with zeros to its widest.
    """

    def __init__(
        self,
        kind: type[Embeddings],
        parts: Sequence[int | Shard],
        vocab_sizes: Sequence[int],
        widths: Sequence[int],
        is_mean: bool,
        optimizer: EmbeddingOptimizerConfig,
        device: torch.device,
    ) -> None:
        self._parts, self._vocab_sizes, self._width = parts, vocab_sizes, max(widths)
        shapes = [
            (p.rows, widths[p.feature]) if isinstance(p, Shard) else (vocab_sizes[p], widths[p])
            for p in parts
        ]
        self._groups = {
            width: kind(
                tuple(rows * (own == width) for rows, own in shapes),
                width,
                is_mean,
                optimizer,
                device,
            )
            for width in sorted({width for _, width in shapes})
        }

    def state(self) -> State:
        states = (group.named(self._vocab_sizes, self._parts) for group in self._groups.values())
        return {name: tensor for state in states for name, tensor in state.items()}

    def pool(self, bags: Bags) -> Tensor:
        """[B, F, E]; an empty bag gives zeros."""
        if self._width in self._groups:
            pooled = self._groups[self._width].pool(bags)
        else:
            pooled = torch.zeros(*bags.lengths.shape, self._width, device=bags.ids.device)
        for width, group in self._groups.items():
            if width < self._width:
                pooled[:, :, :width] += group.pool(bags)
        return pooled

    def update(self, bags: Bags, grads: Tensor, pace: Pace) -> None:
        for width, group in self._groups.items():
            group.update(bags, grads[:, :, :width], pace)

    def whole_gradients(self, bags: Bags, grads: Tensor) -> list[Tensor]:
        groups = self._groups.items()
        return [group.whole_gradient(bags, grads[:, :, :width]) for width, group in groups]

    def apply_whole_gradients(self, pace: Pace) -> None:
        for group in self._groups.values():
            group.apply_whole_gradient(pace)
