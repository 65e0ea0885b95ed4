"""A plain MLP, which papers also call DNN."""

from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.layers.mlp import Mlp


class Model(nn.Module):
    """An MLP over all the vectors."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.top = Mlp(self.bottom.flat_width, config.top_mlp, config)
        self.logit = Linear(self.top.width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        logits: Tensor = self.logit(self.top(self.bottom.flat(dense, embeddings)))
        return logits[:, 0]
