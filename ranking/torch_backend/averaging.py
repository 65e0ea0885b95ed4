"""A moving average of the weights, the tables and batch norm's statistics included."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.state import AVERAGE, State
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.state import state_tensor


class MovingAverage:
    """Its weights sum to 1 over the steps so far, so the initial values have no part in it."""

    def __init__(
        self, network: nn.Module, prefix: str, engines: Sequence[Engine], decay: float
    ) -> None:
        self._network, self._prefix, self._engines, self._decay = network, prefix, engines, decay
        tensors = network.state_dict().items()
        self._averages = {n: torch.zeros_like(t) for n, t in tensors if t.is_floating_point()}
        for engine in engines:
            engine.average = torch.zeros_like(engine.table)

    def state(self) -> State:
        """The tables show their own."""
        return {
            f"{self._prefix}{name}:{AVERAGE}": state_tensor(average, initializers.zeros)
            for name, average in self._averages.items()
        }

    def update(self, step: Tensor) -> None:
        share, tensors = (1 - self._decay) / (1 - self._decay**step), self._network.state_dict()
        pairs = [(average, tensors[name]) for name, average in self._averages.items()]
        pairs += [(e.average, e.table) for e in self._engines if e.average is not None]
        for average, values in pairs:
            average.lerp_(values, share.to(values.dtype))
