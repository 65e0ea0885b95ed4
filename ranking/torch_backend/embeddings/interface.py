"""What a step asks of the embeddings, wherever they lie."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from ranking.core.checkpoint.state import State
from ranking.torch_backend.collectives import Wait, no_wait
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.embeddings.tables import Tables


class Embeddings(Protocol):
    """Every worker must call the same methods in the same order. The step updates the engines."""

    @property
    def replicated_engines(self) -> Sequence[Engine]:
        """Of the tables that every worker holds whole."""

    @property
    def own_engines(self) -> Sequence[Engine]:
        """Of the rows that this worker alone holds."""

    def state(self) -> State: ...

    def pool(self, bags: Bags, dtype: torch.dtype, is_training: bool) -> Tensor:
        """[B, F, E] for this worker's rows. It keeps what `send_gradients` needs."""

    def send_gradients(self, grads: Tensor) -> tuple[list[Tensor], Wait]:
        """Takes the gradient of what `pool` gave.

        Returns the gradients to sum across workers, in place, and the wait for its own rows'.
        """


class WholeTables(Tables):
    """The `Embeddings` of the only worker."""

    own_engines: Sequence[Engine] = ()
    _bags = Bags(torch.empty(0), torch.empty(0, 0))  # the last that were pooled

    @property
    def replicated_engines(self) -> Sequence[Engine]:
        return self.engines

    def pool(
        self, bags: Bags, dtype: torch.dtype = torch.float32, is_training: bool = False
    ) -> Tensor:
        self._bags = bags
        return super().pool(bags, dtype)

    def send_gradients(self, grads: Tensor) -> tuple[list[Tensor], Wait]:
        self.receive(self._bags, grads)
        return [], no_wait
