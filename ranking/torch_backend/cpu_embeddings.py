"""Embeddings with one compiled pass over the batch in each direction, on the CPU."""

import numpy as np
import torch
from torch import Tensor

from ranking.core.config import EmbeddingOptimizerConfig
from ranking.torch_backend import cpu_kernels
from ranking.torch_backend.bags import Bags
from ranking.torch_backend.embeddings import Embeddings
from ranking.torch_backend.optimizers import Pace
from ranking.torch_backend.threads import kernel_threads

_CACHE_LINE = 64
_RULES = {
    "sgd": cpu_kernels.SGD,
    "adagrad": cpu_kernels.ADAGRAD,
    "rowwise_adagrad": cpu_kernels.ROWWISE_ADAGRAD,
}


class CpuEmbeddings(Embeddings):
    def pool(self, bags: Bags) -> Tensor:
        pooled = torch.empty(*bags.lengths.shape, self.table.shape[1])
        kernel_threads()
        cpu_kernels.pool(self.table.numpy(), *self._arguments(bags), pooled.numpy())
        return pooled

    def update_rows(
        self,
        table: Tensor,
        slots: dict[str, Tensor],
        optimizer: EmbeddingOptimizerConfig,
        bags: Bags,
        grads: Tensor,
        pace: Pace,
    ) -> None:
        cpu_kernels.update(
            table.numpy(),
            slots.get("accumulator", table).numpy(),
            *self._arguments(bags),
            grads.contiguous().numpy(),
            _RULES[optimizer.name],
            float(pace.rate),
            optimizer.epsilon,
            kernel_threads(),
        )

    def _allocate(self, width: int) -> Tensor:
        """Aligned to cache lines, and by NumPy, which asks for huge pages."""
        size = 4 * sum(self._sizes) * width
        room = np.empty(size + _CACHE_LINE, np.uint8)
        aligned = room[-room.ctypes.data % _CACHE_LINE :][:size]
        return torch.from_numpy(aligned.view(np.float32).reshape(-1, width))

    def _arguments(self, bags: Bags) -> tuple[object, ...]:
        return self._first_rows.numpy(), bags.ids.numpy(), bags.offsets.numpy(), self._is_mean
