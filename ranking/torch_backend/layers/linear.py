"""A linear layer."""

import torch
from torch import Tensor, nn

from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.initializers import LinearInit
from ranking.torch_backend.layers import onednn


class Linear(nn.Linear):
    """x Wᵀ + b: [..., inputs] -> [..., outputs]."""

    def __init__(
        self, inputs: int, outputs: int, bias: bool = True, init: LinearInit = None
    ) -> None:
        super().__init__(inputs, outputs, bias)
        self.initializers = {
            "weight": initializers.matrix(init),
            "bias": initializers.bias(inputs, init),
        }

    def forward(self, x: Tensor) -> Tensor:
        return self.affine(x, relu=False)

    def of_parts(self, *parts: Tensor) -> Tensor:
        """With one output, of inputs that lie side by side, without joining them: [B]."""
        weights = self.weight[0].split([part.shape[1] for part in parts])
        return sum((part @ weight for part, weight in zip(parts, weights, strict=True)), self.bias)

    def affine(self, x: Tensor, relu: bool) -> Tensor:
        if self.training and self.out_features > 1 and onednn.is_faster(x, self.weight):
            y: Tensor = onednn.OneDnnLinear.apply(x.flatten(0, -2), self.weight, self.bias, relu)
            return y if x.dim() == 2 else y.unflatten(0, x.shape[:-1])
        return torch.relu_(super().forward(x)) if relu else super().forward(x)
