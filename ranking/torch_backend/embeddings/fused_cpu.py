"""The engine with one compiled pass over the batch in each direction, on the CPU."""

import torch
from torch import Tensor

from ranking.core.config.optimizers import corrected_rate, for_optimizer, kernel_slots, kernel_terms
from ranking.core.config.settings import EmbeddingOptimizerConfig
from ranking.core.kernels import embedding
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.optimizers import StepScalars
from ranking.torch_backend.threads import kernel_threads


class CpuEngine(Engine):
    def pool(self, bags: Bags, dtype: torch.dtype = torch.float32) -> Tensor:
        pooled = torch.empty(*bags.lengths.shape, self.table.shape[1])
        kernel_threads()
        embedding.pool(self.table.numpy(), *self._arguments(bags), pooled.numpy())
        return pooled.to(dtype)

    def update_rows(
        self,
        table: Tensor,
        slots: dict[str, Tensor],
        optimizer: EmbeddingOptimizerConfig,
        bags: Bags,
        grads: Tensor,
        scalars: StepScalars,
    ) -> None:
        embedding.update(
            table.numpy(),
            *(values.numpy() for values in kernel_slots(slots, table)),
            *self._arguments(bags),
            grads.float().contiguous().numpy(),
            for_optimizer(embedding.RULES, optimizer, "the CPU kernels"),
            corrected_rate(optimizer, float(scalars.rate), float(scalars.step)),
            kernel_terms(optimizer),
            kernel_threads(),
        )

    def _allocate(self, width: int) -> Tensor:
        return torch.from_numpy(embedding.empty_aligned(sum(self._sizes), width))

    def _arguments(self, bags: Bags) -> tuple[object, ...]:
        return self._first_rows.numpy(), bags.ids.numpy(), bags.offsets.numpy(), self._is_mean
