"""A factorization machine (Rendle, 2010)."""

from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.first_order import FirstOrder
from ranking.torch_backend.layers.pairs import sum_of_pairs


class Model(nn.Module):
    """A logistic regression, and the dot products of all pairs of vectors."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.wide = FirstOrder(features.num_dense, bias=True)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        vectors = self.bottom.stack(dense, embeddings[:, :, :-1])
        logits: Tensor = self.wide(dense, embeddings) + sum_of_pairs(vectors)
        return logits
