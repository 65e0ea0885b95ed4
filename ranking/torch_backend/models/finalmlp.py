"""FinalMLP (Mao et al., 2023)."""

import torch
from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.layers.mlp import Mlp


class Model(nn.Module):
    """Two MLPs, each behind a gate on the input, joined by a bilinear form for each head."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.heads = config.fusion_heads
        self.bottom = Bottom(config, features)
        width = self.bottom.flat_width
        self.gates = nn.ModuleList([Gate(config, width), Gate(config, width)])
        self.top = Mlp(width, config.top_mlp, config)
        self.second = Mlp(width, config.second_mlp, config)
        self.bilinear = Linear(self.second.width // self.heads, self.top.width, bias=False)
        self.logit = Linear(self.top.width + self.second.width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        x = self.bottom.flat(dense, embeddings)
        first, second = self.top(self.gates[0](x)), self.second(self.gates[1](x))
        blocks = self.bilinear.weight.unflatten(0, (self.heads, -1))
        mixed = torch.einsum("hij,bhj->bhi", blocks, second.unflatten(1, (self.heads, -1)))
        linear: Tensor = self.logit(torch.cat([first, second], dim=1))[:, 0]
        return linear + (first.unflatten(1, (self.heads, -1)) * mixed).sum(dim=(1, 2))


class Gate(nn.Module):
    """x × 2 sigmoid(MLP(c)). c is a learned vector, as no feature has a known meaning."""

    def __init__(self, config: ModelConfig, width: int) -> None:
        super().__init__()
        self.context = Linear(1, config.width, bias=False)
        self.hidden = Mlp(config.width, config.gate_mlp)
        self.out = Linear(self.hidden.width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x * (2 * torch.sigmoid(self.out(self.hidden(self.context.weight.T))))
