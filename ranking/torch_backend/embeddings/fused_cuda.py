"""The engine with Triton's fused kernels, on CUDA."""

import torch
import triton
from torch import Tensor

from ranking.core.config.optimizers import for_optimizer
from ranking.core.config.settings import EmbeddingOptimizerConfig
from ranking.torch_backend.cuda import kernels as triton_kernels
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.optimizers import StepScalars

_VALUES_PER_PROGRAM = 2048
_BAGS_TO_LOCATE = 128
_CHUNK = 32
_RULES = {
    "sgd": triton_kernels.SGD,
    "adagrad": triton_kernels.ADAGRAD,
    "rowwise_adagrad": triton_kernels.ROWWISE_ADAGRAD,
}


class TritonEngine(Engine):
    def pool(self, bags: Bags) -> Tensor:
        (rows, features), (width, columns, block) = bags.lengths.shape, self._tiling()
        pooled = self.table.new_empty(rows, features, width)
        arrays = self.table, self._first_rows, bags.ids.contiguous(), bags.offsets, pooled
        triton_kernels.pool[triton.cdiv(rows, block), features](
            *arrays, rows, features, self._is_mean, width, columns, block
        )
        return pooled

    def update_rows(
        self,
        table: Tensor,
        slots: dict[str, Tensor],
        optimizer: EmbeddingOptimizerConfig,
        bags: Bags,
        grads: Tensor,
        scalars: StepScalars,
    ) -> None:
        rule = for_optimizer(_RULES, optimizer, "the Triton kernels")
        entries, (width, columns, block) = len(bags.ids), self._tiling()
        if not entries:
            return
        sums = table.new_empty(entries // _CHUNK + 1, width)
        arrays = *self._sorted_entries(bags), grads.contiguous(), sums
        if entries >= _CHUNK:
            triton_kernels.sum_chunks[(entries // _CHUNK,)](*arrays, width, columns, _CHUNK)
        triton_kernels.update[(triton.cdiv(entries, block),)](
            table,
            slots.get("accumulator", table),
            *arrays,
            *(scalars.rate, optimizer.epsilon, entries),
            *(rule.value, width, columns, _CHUNK, block),
        )

    def _sorted_entries(self, bags: Bags) -> tuple[Tensor, Tensor, Tensor]:
        """Each id's row and bag, by rising row; and each bag's share of its gradient for an id."""
        size, features = bags.lengths.shape
        # Half the bits sort in half the time.
        kind = torch.int32 if max(len(self.table), size * features) < 2**31 else torch.int64
        rows = bags.ids.new_empty(len(bags.ids), dtype=kind)
        numbers = torch.empty_like(rows)
        shares = self.table.new_empty(size * features)
        arrays = self._first_rows, bags.ids.contiguous(), bags.offsets, rows, numbers, shares
        triton_kernels.locate[triton.cdiv(size, _BAGS_TO_LOCATE), features](
            *arrays, size, features, self._is_mean, _BAGS_TO_LOCATE
        )
        rows, order = rows.sort(stable=True)
        return rows, numbers.index_select(0, order), shares

    def _tiling(self) -> tuple[int, int, int]:
        """The width, the power of two that covers it, and the vectors that a program takes."""
        width = self.table.shape[1]
        columns = triton.next_power_of_2(width)
        return width, columns, max(1, min(128, _VALUES_PER_PROGRAM // columns))
