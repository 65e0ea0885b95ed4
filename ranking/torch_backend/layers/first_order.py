"""The logistic regression within a model."""

import torch
from torch import Tensor, nn

from ranking.core.checkpoint import initializers
from ranking.torch_backend.layers.linear import Linear


class FirstOrder(nn.Module):
    """dense · w + the sum of the ids' own weights (+ b): [B, D], [B, F, E + 1] -> [B].

    Those are the tables' last column, which a model gets by declaring `first_order`.
    """

    def __init__(self, num_dense: int, bias: bool = False) -> None:
        super().__init__()
        # No layer follows that could undo a random start.
        self.dense = Linear(num_dense, 1, bias=False, init="zeros") if num_dense else None
        self.bias = nn.Parameter(torch.zeros(1)) if bias else None
        self.initializers = {"bias": initializers.zeros}

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        total = embeddings[:, :, -1].sum(dim=1)
        if self.bias is not None:
            total = total + self.bias
        return total if self.dense is None else total + self.dense(dense)[:, 0]
