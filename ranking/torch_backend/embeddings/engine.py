"""What every engine is: tables of one width in one tensor, with their optimizer."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from ranking.core.config.optimizers import kind_of
from ranking.core.config.settings import EmbeddingOptimizerConfig
from ranking.core.features import offsets_of
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.optimizers import StepScalars, apply_update

_SGD = EmbeddingOptimizerConfig(name="sgd")


class Engine(ABC):
    """An engine supplies `pool` and `update_rows`. A table may have no rows."""

    def __init__(
        self,
        vocab_sizes: tuple[int, ...],
        width: int,
        is_mean: bool,
        optimizer: EmbeddingOptimizerConfig,
        device: torch.device,
    ) -> None:
        self._sizes, self._optimizer, self._is_mean = vocab_sizes, optimizer, is_mean
        self._first_rows = torch.from_numpy(offsets_of(vocab_sizes)).to(device)
        self.table = self._allocate(width)
        widths = kind_of(optimizer).slot_widths(width)
        self.slots = {slot: self._allocate(width) for slot, width in widths.items()}

    @abstractmethod
    def pool(self, bags: Bags) -> Tensor:
        """[B, F, E]. An id outside its table is passed over, and an empty bag gives zeros."""

    @abstractmethod
    def update_rows(
        self,
        table: Tensor,
        slots: dict[str, Tensor],
        optimizer: EmbeddingOptimizerConfig,
        bags: Bags,
        grads: Tensor,
        scalars: StepScalars,
    ) -> None:
        """Applies the optimizer once to each row of `table` that the bags use."""

    def update(self, bags: Bags, grads: Tensor, scalars: StepScalars) -> None:
        """`grads` [B, F, E] is the gradient of what `pool` gave."""
        if self._optimizer.updates_all_rows:
            self.whole_gradient(bags, grads)
            self.apply_whole_gradient(scalars)
        else:
            self.update_rows(self.table, self.slots, self._optimizer, bags, grads, scalars)

    def whole_gradient(self, bags: Bags, grads: Tensor) -> Tensor:
        """Of every row. It is kept for `apply_whole_gradient`, and may be changed in place."""
        ascent = grads.new_full((), -1.0)  # from zeros, SGD at this rate leaves the gradient
        self.update_rows(self._gradient.zero_(), {}, _SGD, bags, grads, StepScalars(ascent, ascent))
        return self._gradient

    def apply_whole_gradient(self, scalars: StepScalars) -> None:
        apply_update(self.table, self._gradient, self.slots, self._optimizer, scalars)

    @cached_property
    def _gradient(self) -> Tensor:
        return self._allocate(self.table.shape[1])

    def _allocate(self, width: int) -> Tensor:
        return torch.empty(sum(self._sizes), width, device=self._first_rows.device)
