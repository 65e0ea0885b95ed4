"""DeepFM (Guo et al., 2017)."""

from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.first_order import FirstOrder
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.layers.mlp import Mlp
from ranking.torch_backend.layers.pairs import sum_of_pairs


class Model(nn.Module):
    """A factorization machine beside an MLP, on the same vectors."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.wide = FirstOrder(features.num_dense)
        self.top = Mlp(self.bottom.flat_width, config.top_mlp, config)
        self.logit = Linear(self.top.width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        vectors = self.bottom.stack(dense, embeddings[:, :, :-1])
        deep = self.logit(self.top(vectors.flatten(1)))[:, 0]
        logits: Tensor = self.wide(dense, embeddings) + sum_of_pairs(vectors) + deep
        return logits
