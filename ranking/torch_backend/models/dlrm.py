"""DLRM (Naumov et al., 2019)."""

from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.dot_interaction import DotInteraction
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.layers.mlp import Mlp


class Model(nn.Module):
    """An MLP over the dense features' vector and the dot products of all pairs of vectors."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.interaction = DotInteraction(features.num_vectors)
        self.top = Mlp(config.width + len(self.interaction.pairs), config.top_mlp, config)
        self.logit = Linear(self.top.width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        if len(self.bottom):
            x = self.interaction(self.bottom(dense), embeddings)
        else:
            x = self.interaction(embeddings[:, 0], embeddings[:, 1:])
        logits: Tensor = self.logit(self.top(x))
        return logits[:, 0]
