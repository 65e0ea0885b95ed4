"""A multilayer perceptron."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.torch_backend.layers.batch_norm import BatchNorm
from ranking.torch_backend.layers.dropout import dropout
from ranking.torch_backend.layers.linear import Linear


class Hidden(Linear):
    """dropout(ReLU(norm(x Wᵀ + b))): [B, inputs] -> [B, outputs]. With the norm there is no b."""

    def __init__(self, inputs: int, outputs: int, batch_norm: bool, dropout: float) -> None:
        super().__init__(inputs, outputs, bias=not batch_norm)
        self.norm = BatchNorm(outputs) if batch_norm else None
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        if self.norm is None:
            return dropout(self.affine(x, relu=True), self.dropout, self.training)
        return self.norm.activated(self.affine(x, relu=False), self.dropout)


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
