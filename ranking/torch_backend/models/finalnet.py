"""FinalNet (Zhu et al., 2023)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from ranking.core.checkpoint import initializers
from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.core.network_contract import Mean
from ranking.torch_backend.layers.batch_norm import BatchNorm
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.dropout import dropout
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.losses import Outputs, cross_entropy, self_distillation


class Model(nn.Module):
    """The mean of two blocks of factorized layers, which also learn from it. Or the first alone."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom, self.distills = Bottom(config, features), config.setting("distill")
        width, has_gate = self.bottom.flat_width, config.setting("field_gate")
        self.gate = FieldGate(features.num_vectors) if has_gate else nn.Identity()
        self.top, self.logit = _block(2 * width if has_gate else width, config.top_mlp, config)
        self.has_second = bool(config.second_mlp)
        if self.has_second:
            self.second, self.second_logit = _block(width, config.second_mlp, config)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Outputs:
        vectors = self.bottom.stack(dense, embeddings)
        first = self.logit(self.top(self.gate(vectors).flatten(1)))[:, 0]
        if not self.has_second:
            return {"logits": first}
        second = self.second_logit(self.second(vectors.flatten(1)))[:, 0]
        return {"logits": (first + second) / 2, "first": first, "second": second}

    def loss(self, outputs: Outputs, labels: Tensor, mean: Mean) -> Tensor:
        if self.has_second and self.distills:
            return self_distillation(outputs, labels, mean)
        loss: Tensor = mean(cross_entropy(outputs["logits"], labels))
        return loss


def _block(width: int, sizes: tuple[int, ...], config: ModelConfig) -> tuple[nn.Module, Linear]:
    layers = (Factorized(*shape, config) for shape in pairwise((width, *sizes)))
    return nn.Sequential(*layers), Linear((width, *sizes)[-1], 1)


class Factorized(Linear):
    """dropout(ReLU(norm([u, u ⊙ v]))), for the halves u and v of W x + b."""

    def __init__(self, inputs: int, outputs: int, config: ModelConfig) -> None:
        super().__init__(inputs, outputs)
        self.norm, self.dropout = BatchNorm(outputs) if config.batch_norm else None, config.dropout

    def forward(self, x: Tensor) -> Tensor:
        u, v = super().forward(x).chunk(2, dim=1)
        x = torch.cat([u, u * v], dim=1)
        if self.norm is None:
            return dropout(torch.relu(x), self.dropout, self.training)
        return self.norm.activated(x, self.dropout)


class FieldGate(Linear):
    """[E, E ⊙ (G E + c)], where G mixes the vectors: [B, N, width] -> [B, 2N, width]."""

    def __init__(self, count: int) -> None:
        super().__init__(count, count)
        self.initializers = {"weight": initializers.zeros, "bias": initializers.ones}

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, x * super().forward(x.transpose(1, 2)).transpose(1, 2)], dim=1)
