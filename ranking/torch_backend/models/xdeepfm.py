"""xDeepFM (Lian et al., 2018)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.first_order import FirstOrder
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.layers.mlp import Mlp


class Model(nn.Module):
    """A compressed interaction network (CIN) beside a logistic regression and an MLP."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.wide = FirstOrder(features.num_dense)
        count, maps = (
            features.num_vectors,
            [config.setting("cin_width")] * config.setting("cin_layers"),
        )
        self.cin = nn.ModuleList(Linear(count * n, m) for n, m in pairwise((count, *maps)))
        self.cin_logit = Linear(sum(maps), 1, bias=False)
        self.top = Mlp(self.bottom.flat_width, config.top_mlp, config)
        self.logit = Linear(self.top.width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        vectors = self.bottom.stack(dense, embeddings[:, :, :-1])
        x = columns = vectors.transpose(1, 2).contiguous()  # [B, E, N]: a layer is then one product
        sums = []
        for layer in self.cin:
            x = layer((columns[:, :, :, None] * x[:, :, None]).flatten(2))
            sums.append(x.sum(dim=1))
        both = self.cin_logit(torch.cat(sums, dim=1)) + self.logit(self.top(vectors.flatten(1)))
        logits: Tensor = self.wide(dense, embeddings) + both[:, 0]
        return logits
