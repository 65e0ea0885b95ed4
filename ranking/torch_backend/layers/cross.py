"""DCN-v2's cross layer."""

import torch
from torch import Tensor, nn

from ranking.core.checkpoint.initializers import LinearInit
from ranking.torch_backend.layers.linear import Linear


class CrossLayer(nn.Module):
    """x0 * (W x + b) + x, all [B, width]. With a rank, W is the product of two thin matrices."""

    def __init__(self, width: int, rank: int | None, init: LinearInit) -> None:
        super().__init__()
        self.down = Linear(width, rank, bias=False, init=init) if rank else nn.Identity()
        self.up = Linear(rank or width, width, init=init)

    def forward(self, x0: Tensor, x: Tensor) -> Tensor:
        return torch.addcmul(x, x0, self.up(self.down(x)))
