"""Logistic regression."""

from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.first_order import FirstOrder


class Model(nn.Module):
    """A weight for each id and dense feature. Its tables are one column wide."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.wide = FirstOrder(features.num_dense, bias=True)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        logits: Tensor = self.wide(dense, embeddings)
        return logits
