"""DeepFM (Guo et al., 2017)."""

from torch import Tensor, nn

from ranking.core.config import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers import Bottom, Mlp


class DeepFm(nn.Module):
    """A factorization machine beside an MLP, on the same vectors.

    The last column of each table is the id's first-order weight.
    """

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.linear = nn.Linear(features.num_dense, 1, bias=False) if features.num_dense else None
        self.top = Mlp(self.bottom.flat_width, config.top_mlp, config)
        self.logit = nn.Linear(self.top.width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        vectors = self.bottom.stack(dense, embeddings[:, :, :-1])
        first_order = embeddings[:, :, -1].sum(dim=1)
        if self.linear is not None:
            first_order = first_order + self.linear(dense)[:, 0]
        pairs = (vectors.sum(dim=1).square() - vectors.square().sum(dim=1)).sum(dim=1) / 2
        logits: Tensor = first_order + pairs + self.logit(self.top(vectors.flatten(1)))[:, 0]
        return logits
