"""The engine with Triton's fused kernels, on CUDA."""

from typing import NamedTuple

import torch
import triton
from torch import Tensor

from ranking.core.config.optimizers import corrected_rate, for_optimizer, kernel_slots, kernel_terms
from ranking.core.config.settings import EmbeddingOptimizerConfig
from ranking.torch_backend.cuda import kernels as triton_kernels
from ranking.torch_backend.cuda.sorting import sort_pairs
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.optimizers import StepScalars

_VALUES_PER_PROGRAM = 2048
_BAGS_TO_LOCATE = 128
_CHUNK = 32
_MOST_PROGRAMS = 16_384  # they share out the entries, so few are started only to find none
_RULES = {
    "sgd": triton_kernels.SGD,
    "adagrad": triton_kernels.ADAGRAD,
    "rowwise_adagrad": triton_kernels.ROWWISE_ADAGRAD,
    "lazy_adam": triton_kernels.LAZY_ADAM,
}


class _Entries(NamedTuple):
    """The ids that lie within their tables, by rising row. There is room for all of a batch's."""

    number: Tensor  # [1]; only the device knows it
    rows: Tensor
    bags: Tensor
    shares: Tensor  # for each bag, the part of its gradient that an id gets


class TritonEngine(Engine):
    _prepared: tuple[Bags, _Entries] | None = None

    def pool(self, bags: Bags, dtype: torch.dtype = torch.float32) -> Tensor:
        (rows, features), (width, columns, block) = bags.lengths.shape, _tiling(self.table)
        pooled = self.table.new_empty(rows, features, width, dtype=dtype)
        arrays = self.table, self._first_rows, bags.ids.contiguous(), bags.offsets, pooled
        triton_kernels.pool[triton.cdiv(rows, block), features](
            *arrays, rows, features, self._is_mean, width, columns, block
        )
        return pooled

    def prepare_update(self, bags: Bags) -> None:
        self._prepared = (bags, self._sorted_entries(bags)) if len(bags.ids) else None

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
        room, (width, columns, block) = len(bags.ids), _tiling(table)
        if not room:
            return
        prepared, self._prepared = self._prepared, None
        entries = prepared[1] if prepared and prepared[0] is bags else self._sorted_entries(bags)
        arrays = *entries, grads.contiguous(), table.new_empty(room // _CHUNK + 1, width)
        if room >= _CHUNK:
            programs = min(room // _CHUNK, _MOST_PROGRAMS)
            triton_kernels.sum_chunks[(programs,)](*arrays, width, columns, _CHUNK)
        triton_kernels.update[(min(triton.cdiv(room, block), _MOST_PROGRAMS),)](
            table,
            *kernel_slots(slots, table),
            *arrays,
            corrected_rate(optimizer, scalars.rate, scalars.step).float(),
            *kernel_terms(optimizer),
            *(rule.value, width, columns, _CHUNK, block),
        )

    def _sorted_entries(self, bags: Bags) -> _Entries:
        (size, features), room = bags.lengths.shape, len(bags.ids)
        kind = torch.int32 if max(len(self.table), size * features, room) < 2**31 else torch.int64
        counts, shares = bags.ids.new_empty(size * features), self.table.new_empty(size * features)
        rows, numbers = (bags.ids.new_empty(room, dtype=kind) for _ in range(2))
        grid = triton.cdiv(size, _BAGS_TO_LOCATE), features
        given = self._first_rows, bags.ids.contiguous(), bags.offsets, counts
        triton_kernels.count_ids[grid](
            *given, shares, size, features, self._is_mean, _BAGS_TO_LOCATE
        )
        ends = counts.cumsum(0, dtype=kind)
        triton_kernels.locate[grid](*given, ends, rows, numbers, size, features, _BAGS_TO_LOCATE)
        return _Entries(ends[-1:], *sort_pairs(rows, numbers, ends[-1:], len(self.table)), shares)


def _tiling(table: Tensor) -> tuple[int, int, int]:
    """The width, the power of two that covers it, and the vectors that a program takes."""
    width = table.shape[1]
    columns = triton.next_power_of_2(width)
    return width, columns, max(1, min(128, _VALUES_PER_PROGRAM // columns))
