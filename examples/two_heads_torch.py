"""A model with a loss of its own, in Torch: model._target_=examples.two_heads_torch.TwoHeads"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits


class TwoHeads(nn.Module):
    def __init__(self, num_dense: int, num_sparse: int, embedding_dim: int) -> None:
        super().__init__()
        self.heads = nn.Linear(num_dense + num_sparse * embedding_dim, 2)

    def forward(self, dense: Tensor, embeddings: Tensor) -> dict[str, Tensor]:
        both = self.heads(torch.cat([dense, embeddings.flatten(1)], dim=1))
        return {"logits": both.mean(dim=1), "gap": both[:, 0] - both[:, 1]}

    def loss(
        self, outputs: dict[str, Tensor], labels: Tensor, mean: Callable[..., Tensor]
    ) -> Tensor:
        losses = binary_cross_entropy_with_logits(outputs["logits"], labels, reduction="none")
        return mean(losses) + 0.1 * mean(outputs["gap"] ** 2)
