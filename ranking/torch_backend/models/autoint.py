"""AutoInt+ (Song et al., 2019)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.dropout import dropout
from ranking.torch_backend.layers.first_order import FirstOrder
from ranking.torch_backend.layers.layer_norm import LayerNorm
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.layers.mlp import Mlp


class Model(nn.Module):
    """Self-attention between the vectors, beside an MLP and perhaps a logistic regression."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom, self.width = Bottom(config, features), config.width
        self.wide = FirstOrder(features.num_dense) if config.has_first_order else None
        widths = [config.setting("attention_width")] * config.setting("attention_layers")
        shapes = pairwise((self.width, *widths))
        self.attention = nn.Sequential(*(Attention(*shape, config) for shape in shapes))
        self.attention_logit = Linear(features.num_vectors * widths[-1], 1, bias=False)
        self.top = Mlp(self.bottom.flat_width, config.top_mlp, config)
        self.logit = Linear(self.top.width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        vectors = self.bottom.stack(dense, embeddings[:, :, : self.width])
        attended = self.attention_logit(self.attention(vectors).flatten(1))
        logits: Tensor = (attended + self.logit(self.top(vectors.flatten(1))))[:, 0]
        return logits if self.wide is None else logits + self.wide(dense, embeddings)


class Attention(nn.Module):
    """ReLU(norm(softmax(Q Kᵀ / s) V + x)), head by head: [B, N, inputs] -> [B, N, width]."""

    def __init__(self, inputs: int, width: int, config: ModelConfig) -> None:
        super().__init__()
        self.heads, self.dropout = config.setting("attention_heads"), config.dropout
        self.scale = (self.heads / width) ** 0.5 if config.setting("scale_attention") else 1.0
        self.query, self.key, self.value = (Linear(inputs, width, bias=False) for _ in range(3))
        self.residual = Linear(inputs, width, bias=False) if inputs != width else nn.Identity()
        self.norm = LayerNorm(width) if config.setting("layer_norm") else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (
            layer(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        shares = torch.softmax(query @ key.transpose(2, 3) * self.scale, dim=3)
        mixed = (dropout(shares, self.dropout, self.training) @ value).transpose(1, 2).flatten(2)
        return torch.relu(self.norm(mixed + self.residual(x)))
