"""FinalMLP (Mao et al., 2023)."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ranking.core.checkpoint import initializers
from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.bottom import Bottom
from ranking.torch_backend.layers.linear import Linear
from ranking.torch_backend.layers.mlp import Mlp


class Model(nn.Module):
    """Two MLPs, each behind a gate on the input, joined by a bilinear form for each head."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.heads, self.width = config.fusion_heads, config.width
        self.bottom = Bottom(config, features)
        width, rate = self.bottom.flat_width, config.setting("second_dropout")
        keys = config.declaration.second_vectors if config.setting("gates") else ()
        self.gates = nn.ModuleList(Gate(config, features, key, width) for key in keys)
        self.top = Mlp(width, config.top_mlp, config)
        of_second = config if rate is None else replace(config, dropout=rate)
        self.second = Mlp(width, config.second_mlp, of_second)
        self.bilinear = Linear(self.second.width // self.heads, self.top.width, bias=False)
        if scale := config.setting("fusion_init_scale"):
            self.bilinear.initializers["weight"] = initializers.normal(scale)
        self.logit = Linear(self.top.width + self.second.width, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        x = self.bottom.flat(dense, embeddings[:, :, : self.width])
        gated = [x * gate(embeddings) for gate in self.gates] or [x, x]
        first, second = self.top(gated[0]), self.second(gated[1])
        blocks = self.bilinear.weight.unflatten(0, (self.heads, -1))
        mixed = torch.einsum("hij,bhj->bhi", blocks, second.unflatten(1, (self.heads, -1)))
        linear: Tensor = self.logit(torch.cat([first, second], dim=1))[:, 0]
        return linear + (first.unflatten(1, (self.heads, -1)) * mixed).sum(dim=(1, 2))


class Gate(nn.Module):
    """2 sigmoid(MLP(c)). c is the second vectors of its columns or, with none, a learned vector."""

    def __init__(self, config: ModelConfig, features: Features, key: str, width: int) -> None:
        super().__init__()
        widths = config.table_widths(features.num_sparse)
        self.places = [(at, widths[at]) for at in config.columns(key, features)]
        if not self.places:
            self.context = Linear(1, config.width, bias=False)
        self.hidden = Mlp(sum(own for _, own in self.places) or config.width, config.gate_mlp)
        self.out = Linear(self.hidden.width, width)

    def forward(self, embeddings: Tensor) -> Tensor:
        vectors = [embeddings[:, at, own : 2 * own] for at, own in self.places]
        context = torch.cat(vectors, dim=1) if vectors else self.context.weight.T
        return 2 * torch.sigmoid(self.out(self.hidden(context)))
