import torch
from torch import nn

from ranking.core.checkpoint import initializers
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.first_order import FirstOrder
from ranking.torch_backend.layers.linear import Linear


class Model(nn.Module):
    """logit(LayerNorm(Σₘ vectors Wₘᵀ)) + the first-order term."""

    def __init__(self, config, features):
        super().__init__()
        self.bottom, self.wide = Bottom(config, features), FirstOrder(features.num_dense)
        self.mix = nn.Parameter(torch.empty(config.setting("mixers"), config.width, config.width))
        self.initializers = {"mix": initializers.matrix()}
        self.norm = LayerNorm(config.width)
        self.output = nn.ReLU() if config.setting("output") == "relu" else nn.Identity()
        self.dropout = nn.Dropout(config.setting("mix_dropout"))
        self.logit = Linear(self.bottom.flat_width, 1)

    def forward(self, dense, embeddings):
        vectors = self.bottom.stack(dense, embeddings[:, :, :-1])
        x = self.output(self.norm(torch.einsum("bfi,moi->bfo", vectors, self.mix)))
        return self.logit(self.dropout(x).flatten(1))[:, 0] + self.wide(dense, embeddings)


class LayerNorm(nn.LayerNorm):
    def __init__(self, width):
        super().__init__(width)
        self.initializers = {"weight": initializers.ones, "bias": initializers.uniform(0, 0.1)}
