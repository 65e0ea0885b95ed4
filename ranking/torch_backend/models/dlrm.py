"""DLRM (Naumov et al., 2019)."""

import torch
from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.dot_interaction import DotInteraction
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.layers.mlp import Mlp


class Model(nn.Module):
    """An MLP over the dense features' vector and the dot products of all pairs of vectors.

    With `self_interaction`, each vector's product with itself follows them.
    """

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.interaction = DotInteraction(features.num_vectors)
        self.has_squares = config.setting("self_interaction")
        products = len(self.interaction.pairs) + (features.num_vectors if self.has_squares else 0)
        self.top = Mlp(config.width + products, config.top_mlp, config)
        self.logit = Linear(self.top.width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        if len(self.bottom):
            first, others = self.bottom(dense), embeddings
        else:
            first, others = embeddings[:, 0], embeddings[:, 1:]
        x = self.interaction(first, others)
        if self.has_squares:
            squares = (vectors.square().sum(2).to(x.dtype) for vectors in (first[:, None], others))
            x = torch.cat([x, *squares], dim=1)
        logits: Tensor = self.logit(self.top(x))
        return logits[:, 0]
