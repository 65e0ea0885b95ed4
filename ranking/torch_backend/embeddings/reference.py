"""The engine in plain Torch operations: the reference, and the path for any device."""

import torch
from torch import Tensor
from torch.nn import functional

from ranking.core.config.settings import EmbeddingOptimizerConfig
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.optimizers import StepScalars, apply_update


class ReferenceEngine(Engine):
    def pool(self, bags: Bags) -> Tensor:
        rows, _, counts = self._entries(bags)
        mode, starts = "mean" if self._is_mean else "sum", counts.cumsum(0) - counts
        pooled = functional.embedding_bag(rows, self.table, starts, mode=mode)
        return pooled.view(*bags.lengths.shape, self.table.shape[1])

    def update_rows(
        self,
        table: Tensor,
        slots: dict[str, Tensor],
        optimizer: EmbeddingOptimizerConfig,
        bags: Bags,
        grads: Tensor,
        scalars: StepScalars,
    ) -> None:
        rows, bag_of_row, counts = self._entries(bags)
        grads = grads.flatten(0, 1)
        if self._is_mean:
            grads = grads / counts.clamp(min=1)[:, None]
        # Adagrad squares the gradient, so duplicates are summed first.
        rows, place = rows.unique(return_inverse=True)
        sums = grads.new_zeros(len(rows), grads.shape[1]).index_add_(0, place, grads[bag_of_row])
        values, used_slots = table[rows], {slot: kept[rows] for slot, kept in slots.items()}
        apply_update(values, sums, used_slots, optimizer, scalars)
        table[rows] = values
        for slot, used in used_slots.items():
            slots[slot][rows] = used

    def _entries(self, bags: Bags) -> tuple[Tensor, Tensor, Tensor]:
        """The row and the bag of each id that is within its table, and their number by bag."""
        bag = torch.repeat_interleave(bags.lengths.flatten().long(), output_size=len(bags.ids))
        feature = bag % max(1, len(self._sizes))
        rows = self._first_rows[feature] + bags.ids
        present = (bags.ids >= 0) & (rows < self._first_rows[feature + 1])
        return rows[present], bag[present], bag[present].bincount(minlength=bags.lengths.numel())
