"""The dense layers that the models share. Their attribute names are the checkpoint's."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from ranking.core.config.settings import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers import cpu_linear
from ranking.torch_backend.layers.batch_norm import BatchNorm
from ranking.torch_backend.layers.cpu_interaction import FusedInteraction


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return self.affine(x, relu=False)

    def affine(self, x: Tensor, relu: bool) -> Tensor:
        if self.training and cpu_linear.pays(x, self.weight):
            y: Tensor = cpu_linear.OneDnnLinear.apply(x, self.weight, self.bias, relu)
            return y
        return torch.relu_(super().forward(x)) if relu else super().forward(x)


class Hidden(Linear):
    """A linear layer and a ReLU, with any batch norm between them and any dropout after."""

    def __init__(self, inputs: int, outputs: int, batch_norm: bool, dropout: float) -> None:
        super().__init__(inputs, outputs, bias=not batch_norm)
        self.norm, self.dropout = BatchNorm(outputs) if batch_norm else None, dropout

    def forward(self, x: Tensor) -> Tensor:
        x = self.affine(x, relu=self.norm is None)
        if self.norm is not None:
            x = torch.relu_(self.norm(x))
        return torch.dropout(x, self.dropout, True) if self.training and self.dropout else x


class Mlp(nn.ModuleList):
    """[B, width] -> [B, sizes[-1]]. Given a config, with its batch norm and dropout."""

    def __init__(self, width: int, sizes: Sequence[int], config: ModelConfig | None = None) -> None:
        extras = (config.batch_norm, config.dropout) if config else (False, 0.0)
        super().__init__(Hidden(*shape, *extras) for shape in pairwise((width, *sizes)))
        self.width = (width, *sizes)[-1]

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer(x)
        return x


class Bottom(Mlp):
    """Makes the dense features one more embedding. With no dense features it adds none."""

    columns: Tensor | None

    def __init__(self, config: ModelConfig, features: Features) -> None:
        sizes = (*config.bottom_mlp, config.width) if features.num_dense else ()
        super().__init__(features.num_dense, sizes)
        used = features.used_columns(config.embedding_dim)
        is_padded = len(used) < features.num_vectors * config.width
        self.flat_width = len(used)
        self.register_buffer("columns", torch.tensor(used) if is_padded else None, persistent=False)

    def stack(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        """[B, D], [B, F, E] -> [B, 1 + F, E]."""
        if not len(self):
            return embeddings
        vector = self(dense)
        return torch.cat([vector[:, None], embeddings.to(vector.dtype)], dim=1)

    def flat(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        """The same side by side, without the padding of narrow tables: [B, flat_width]."""
        x = self.stack(dense, embeddings).flatten(1)
        return x if self.columns is None else x.index_select(1, self.columns)


class DotInteraction(nn.Module):
    """The first vector, and then the dot product of each pair of vectors i > j, row by row.

    [B, E], [B, N - 1, E] -> [B, E + N(N-1)/2].
    """

    pairs: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        rows, columns = torch.tril_indices(count, count, offset=-1)
        self.register_buffer("pairs", rows * count + columns, persistent=False)

    def forward(self, first: Tensor, others: Tensor) -> Tensor:
        if self.training and first.is_cpu:
            result: Tensor = FusedInteraction.apply(first, others)
            return result
        vectors = torch.cat([first[:, None], others.to(first.dtype)], dim=1)
        products = torch.bmm(vectors, vectors.transpose(1, 2))
        return torch.cat([first, products.flatten(1).index_select(1, self.pairs)], dim=1)


class CrossLayer(nn.Module):
    """x0 * (W x + b) + x, all [B, width]. With a rank, W is the product of two thin matrices."""

    def __init__(self, width: int, rank: int | None) -> None:
        super().__init__()
        self.down = Linear(width, rank, bias=False) if rank else nn.Identity()
        self.up = Linear(rank or width, width)

    def forward(self, x0: Tensor, x: Tensor) -> Tensor:
        return torch.addcmul(x, x0, self.up(self.down(x)))


class FirstOrder(nn.Module):
    """A weight for each dense feature, and each id's own in its table's last column: -> [B]."""

    def __init__(self, num_dense: int) -> None:
        super().__init__()
        self.dense = nn.Linear(num_dense, 1, bias=False) if num_dense else None

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        total = embeddings[:, :, -1].sum(dim=1)
        return total if self.dense is None else total + self.dense(dense)[:, 0]
