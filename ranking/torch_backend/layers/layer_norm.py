"""Layer norm."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.state import NORM_EPSILON


class LayerNorm(nn.Module):
    """(x - mean) / sqrt(variance + ε) × scale + bias, along the last axis: [..., width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.initializers = {"scale": initializers.ones, "bias": initializers.zeros}

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.scale.shape, self.scale, self.bias, NORM_EPSILON)
