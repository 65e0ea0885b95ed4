"""FCN, first called DCNv3 (Li et al., 2024)."""

import torch
from torch import Tensor, nn

from ranking.core.checkpoint import initializers
from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.core.network_contract import Mean
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.dropout import dropout
from ranking.torch_backend.layers.layer_norm import LayerNorm
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.losses import Outputs, cross_entropy


class Model(nn.Module):
    """The mean of two stacks of cross layers. One crosses x with itself, the other with x0."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        width, rate = self.bottom.flat_width, config.setting("second_dropout")
        self.exponential = nn.ModuleList(
            Cross(width, config.dropout) for _ in range(config.setting("exponential_layers"))
        )
        self.linear = nn.ModuleList(
            Cross(width, config.dropout if rate is None else rate)
            for _ in range(config.setting("linear_layers"))
        )
        self.logit, self.second_logit = Linear(width, 1), Linear(width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Outputs:
        halves = self.bottom.stack(dense, embeddings).unflatten(2, (2, -1))
        x = y = x0 = halves.transpose(1, 2).flatten(1)
        for layer in self.exponential:
            x = layer(x, x)
        for layer in self.linear:
            y = layer(x0, y)
        first, second = self.logit(x)[:, 0], self.second_logit(y)[:, 0]
        return {"logits": (first + second) / 2, "first": first, "second": second}

    def loss(self, outputs: Outputs, labels: Tensor, mean: Mean) -> Tensor:
        """Tri-BCE: a stack's own loss counts by how far it exceeds that of both."""
        loss, *own = (
            mean(cross_entropy(outputs[n], labels)) for n in ("logits", "first", "second")
        )
        total: Tensor = loss + sum(torch.relu(one - loss) * one for one in own)
        return total


class Cross(nn.Module):
    """dropout(x + other ⊙ ([c, c ⊙ ReLU(norm(c))] + b)), with c = W x of half the width."""

    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.down, self.norm = Linear(width, width // 2, bias=False), LayerNorm(width // 2)
        self.bias, self.dropout = nn.Parameter(torch.zeros(width)), rate
        self.initializers = {"bias": initializers.uniform(0, 1)}

    def forward(self, other: Tensor, x: Tensor) -> Tensor:
        c = self.down(x)
        crossed = torch.cat([c, c * torch.relu(self.norm(c))], dim=1) + self.bias
        return dropout(x + other * crossed, self.dropout, self.training)
