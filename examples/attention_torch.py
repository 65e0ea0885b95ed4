"""python train.py model._target_=examples.attention_torch.Attention +model.arguments.heads=4"""

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self, num_dense: int, num_sparse: int, embedding_dim: int, heads: int = 2) -> None:
        super().__init__()
        self.dense = nn.Linear(num_dense, embedding_dim)
        self.attention = nn.MultiheadAttention(embedding_dim, heads, batch_first=True)
        self.norm = nn.LayerNorm(embedding_dim)
        self.logit = nn.Linear((1 + num_sparse) * embedding_dim, 1)

    def forward(self, dense: torch.Tensor, embeddings: torch.Tensor) -> torch.Tensor:
        x = torch.cat([self.dense(dense)[:, None], embeddings], dim=1)
        x = self.norm(x + self.attention(x, x, x, need_weights=False)[0])
        return self.logit(x.flatten(1))
