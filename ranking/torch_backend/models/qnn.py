"""QNN-alpha (Li et al., 2025)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.core.network_contract import Mean
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.dropout import dropout
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.losses import Outputs, self_distillation


class Model(nn.Module):
    """Quadratic layers, dropout(x + x ⊙ Σᵣ dropout(ReLU(Wᵣ x + bᵣ))).

    It trains on the mean probability of two passes, each of which also learns from that.
    """

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom, self.dropout = Bottom(config, features), config.dropout
        width, self.terms = self.bottom.flat_width, config.setting("quadratic_terms")
        layers = range(config.setting("quadratic_layers"))
        self.quadratic = nn.ModuleList(Linear(width, self.terms * width) for _ in layers)
        self.logit = Linear(width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Outputs:
        x = self.bottom.flat(dense, embeddings)
        first = self._one_pass(x)
        if not self.training:
            return {"logits": first}
        second = self._one_pass(x) if self.dropout else first
        click, other = (
            torch.logaddexp(logsigmoid(sign * first), logsigmoid(sign * second)) for sign in (1, -1)
        )
        return {"logits": click - other, "first": first, "second": second}

    def loss(self, outputs: Outputs, labels: Tensor, mean: Mean) -> Tensor:
        return self_distillation(outputs, labels, mean)

    def _one_pass(self, x: Tensor) -> Tensor:
        for layer in self.quadratic:
            terms = dropout(torch.relu(layer(x)), self.dropout, self.training)
            x = x + x * terms.unflatten(1, (self.terms, -1)).sum(dim=1)
            x = dropout(x, self.dropout, self.training)
        logits: Tensor = self.logit(x)
        return logits[:, 0].float()
