"""GDCN (Wang et al., 2023)."""

import torch
from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.layers.mlp import Mlp


class Model(nn.Module):
    """Gated cross layers, x + x0 ⊙ (W x + b) ⊙ sigmoid(G x), with an MLP after them or beside."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.is_parallel = config.structure == "parallel"
        self.bottom = Bottom(config, features)
        width, layers, init = self.bottom.flat_width, range(config.cross_layers), config.cross_init
        self.cross = nn.ModuleList(Linear(width, width, init=init) for _ in layers)
        self.gates = nn.ModuleList(Linear(width, width, bias=False, init=init) for _ in layers)
        self.top = Mlp(width, config.top_mlp, config)
        self.logit = Linear(width + self.top.width if self.is_parallel else self.top.width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        x = x0 = self.bottom.flat(dense, embeddings)
        for cross, gate in zip(self.cross, self.gates, strict=True):
            x = torch.addcmul(x, x0, cross(x) * torch.sigmoid(gate(x)))
        parts = (x, self.top(x0)) if self.is_parallel else (self.top(x),)
        return self.logit.of_parts(*parts)
