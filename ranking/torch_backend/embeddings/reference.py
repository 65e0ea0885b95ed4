"""The engine in plain Torch operations: the reference, and the path for any device."""

import torch
from torch import Tensor
from torch.nn import functional

from ranking.core.config.settings import EmbeddingOptimizerConfig
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.optimizers import StepScalars, apply_update


class ReferenceEngine(Engine):
    def pool(self, bags: Bags, dtype: torch.dtype = torch.float32) -> Tensor:
        rows, _, counts = self._entries(bags)
        mode, starts = "mean" if self._is_mean else "sum", counts.cumsum(0) - counts
        pooled = functional.embedding_bag(rows, self.table, starts, mode=mode)
        return pooled.view(*bags.lengths.shape, self.table.shape[1]).to(dtype)

    def update_rows(
        self,
        table: Tensor,
        slots: dict[str, Tensor],
        optimizer: EmbeddingOptimizerConfig,
        bags: Bags,
        grads: Tensor,
        scalars: StepScalars,
    ) -> None:
        rows, sums = self._row_gradients(bags, grads)  # Adagrad squares the sum of duplicates
        values, used_slots = table[rows], {slot: kept[rows] for slot, kept in slots.items()}
        apply_update(values, sums, used_slots, optimizer, scalars)
        table[rows] = values
        for slot, used in used_slots.items():
            slots[slot][rows] = used
