"""The bottom MLP."""

import torch
from torch import Tensor

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.torch_backend.layers.mlp import Mlp


class Bottom(Mlp):
    """Makes the dense features one more embedding: MLP(dense), [B, D] -> [B, E].

    With no dense features it has no layers, and adds none.
    """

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
