"""Wide & Deep (Cheng et al., 2016), without its hand-made crosses."""

import torch
from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.first_order import FirstOrder
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.layers.mlp import Mlp


class Model(nn.Module):
    """A logistic regression beside an MLP over the dense features and the vectors."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.wide = FirstOrder(features.num_dense)
        width = features.num_dense + features.num_sparse * config.width
        self.top = Mlp(width, config.top_mlp, config)
        self.logit = Linear(self.top.width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        x = torch.cat([dense, embeddings[:, :, :-1].flatten(1)], dim=1)
        logits: Tensor = self.wide(dense, embeddings) + self.logit(self.top(x))[:, 0]
        return logits
