"""DCN-v2 (Wang et al., 2021)."""

import torch
from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.cross import CrossLayer
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.layers.mlp import Mlp


class Model(nn.Module):
    """Cross layers over all the vectors, with an MLP after them (stacked) or beside (parallel)."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.is_parallel = config.structure == "parallel"
        self.bottom = Bottom(config, features)
        width = self.bottom.flat_width
        self.repeated = config.width if config.concat_dense and features.num_dense else 0
        self.cross = nn.ModuleList(
            CrossLayer(width, config.cross_rank, config.cross_init)
            for _ in range(config.cross_layers)
        )
        crossed = width + self.repeated
        self.top = Mlp(width if self.is_parallel else crossed, config.top_mlp, config)
        self.logit = Linear(crossed + self.top.width if self.is_parallel else self.top.width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        x = x0 = self.bottom.flat(dense, embeddings)
        for layer in self.cross:
            x = layer(x0, x)
        if self.repeated:
            x = torch.cat([x0[:, : self.repeated], x], dim=1)
        parts = (x, self.top(x0)) if self.is_parallel else (self.top(x),)
        return self.logit.of_parts(*parts)
