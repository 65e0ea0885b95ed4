"""DLRM's interaction."""

from typing import Any

import torch
from torch import Tensor, nn

from ranking.core.kernels.interaction import interact, interaction_gradients
from ranking.torch_backend.threads import run_kernel, runs_on_cpu


class DotInteraction(nn.Module):
    """The first vector, and then the dot product of each pair of vectors i > j, row by row.

    [B, E], [B, N - 1, E] -> [B, E + N(N-1)/2].
    """

    pairs: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        rows, columns = torch.tril_indices(count, count, offset=-1)
        self.register_buffer("pairs", rows * count + columns, persistent=False)

    def forward(self, first: Tensor, others: Tensor) -> Tensor:
        if self.training and runs_on_cpu(first):
            result: Tensor = _FusedInteraction.apply(first, others)
            return result
        vectors = torch.cat([first[:, None], others.to(first.dtype)], dim=1)
        products = torch.bmm(vectors, vectors.transpose(1, 2))
        return torch.cat([first, products.flatten(1).index_select(1, self.pairs)], dim=1)


class _FusedInteraction(torch.autograd.Function):
    """The same in the compiled CPU kernels."""

    @staticmethod
    def forward(context: Any, first: Tensor, others: Tensor) -> Tensor:
        first, others = first.float().contiguous(), others.float().contiguous()
        context.save_for_backward(first, others)
        rows, count, width = others.shape
        result = first.new_empty(rows, width + count * (count + 1) // 2)
        run_kernel(interact, first, others, result)
        return result

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
        first, others = context.saved_tensors
        results = torch.empty_like(first), torch.empty_like(others)
        run_kernel(interaction_gradients, first, others, grads[0].contiguous(), *results)
        return results
