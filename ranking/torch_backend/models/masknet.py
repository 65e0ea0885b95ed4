"""MaskNet, in its parallel form (Wang et al., 2021)."""

import torch
from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.dropout import dropout
from ranking.torch_backend.layers.layer_norm import LayerNorm
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.layers.mlp import Mlp


class Model(nn.Module):
    """An MLP over blocks, each of which masks the vectors by what they hold."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom, count = Bottom(config, features), config.setting("mask_blocks")
        self.blocks = nn.ModuleList(Block(self.bottom.flat_width, config) for _ in range(count))
        self.top = Mlp(count * config.setting("block_width"), config.top_mlp, config)
        self.logit = Linear(self.top.width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        x = self.bottom.flat(dense, embeddings)
        logits: Tensor = self.logit(self.top(torch.cat([block(x) for block in self.blocks], dim=1)))
        return logits[:, 0]


class Block(nn.Module):
    """dropout(ReLU(norm(W (mask(x) ⊙ x)))): [B, inputs] -> [B, block_width]."""

    def __init__(self, inputs: int, config: ModelConfig) -> None:
        super().__init__()
        width, self.dropout = config.setting("block_width"), config.dropout
        self.hidden = Mlp(inputs, [max(1, int(inputs * config.setting("mask_ratio")))])
        self.mask = Linear(self.hidden.width, inputs)
        self.out = Linear(inputs, width, bias=False)
        self.norm = LayerNorm(width) if config.setting("layer_norm") else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.out(self.mask(self.hidden(x)) * x))
        return dropout(torch.relu(x), self.dropout, self.training)
