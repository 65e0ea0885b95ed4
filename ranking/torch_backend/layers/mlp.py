"""A multilayer perceptron."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.torch_backend.layers.batch_norm import BatchNorm
from ranking.torch_backend.layers.linear import Linear


class Hidden(Linear):
    """dropout(ReLU(norm(x Wᵀ + b))): [B, inputs] -> [B, outputs]. With the norm there is no b."""

    def __init__(self, inputs: int, outputs: int, batch_norm: bool, dropout: float) -> None:
        super().__init__(inputs, outputs, bias=not batch_norm)
        self.norm = BatchNorm(outputs) if batch_norm else None
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        x = self.affine(x, relu=self.norm is None)
        if self.norm is not None:
            x = torch.relu_(self.norm(x))
        return torch.dropout(x, self.dropout, True) if self.training and self.dropout else x


class Mlp(nn.ModuleList):
    """ReLU(x Wᵀ + b) for each size: [B, width] -> [B, sizes[-1]].

    Given a config, with its batch norm before each ReLU and its dropout after.
    """

    def __init__(self, width: int, sizes: Sequence[int], config: ModelConfig | None = None) -> None:
        extras = (config.batch_norm, config.dropout) if config else (False, 0.0)
        super().__init__(Hidden(*shape, *extras) for shape in pairwise((width, *sizes)))
        self.width = (width, *sizes)[-1]

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer(x)
        return x
