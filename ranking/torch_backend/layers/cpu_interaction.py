"""The compiled interaction, for Torch's autograd."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ranking.core.kernels.interaction import interact, interaction_gradients
from ranking.torch_backend.threads import kernel_threads


class FusedInteraction(torch.autograd.Function):
    """See `DotInteraction`."""

    @staticmethod
    def forward(context: Any, first: Tensor, others: Tensor) -> Tensor:
        first, others = first.float().contiguous(), others.float().contiguous()
        context.save_for_backward(first, others)
        rows, count, width = others.shape
        result = first.new_empty(rows, width + count * (count + 1) // 2)
        kernel_threads()
        interact(*_arrays(first, others, result))
        return result

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
        first, others = context.saved_tensors
        results = torch.empty_like(first), torch.empty_like(others)
        kernel_threads()
        interaction_gradients(*_arrays(first, others, grads[0].contiguous(), *results))
        return results


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().numpy() for tensor in tensors]
