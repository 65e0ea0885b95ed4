"""What every engine is: tables of one width in one tensor, with their optimizer."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from ranking.core.config.optimizers import kind_of
from ranking.core.config.settings import EmbeddingOptimizerConfig
from ranking.core.features import offsets_of
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.optimizers import StepScalars, apply_update, squared_norm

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
        self._is_lazy = kind_of(optimizer).is_lazy
        self.table = self._allocate(width)
        widths = kind_of(optimizer).slot_widths(width)
        self.slots = {slot: self._allocate(width) for slot, width in widths.items()}
        self.average: Tensor | None = None  # of the table, where a run keeps one
        self._received: tuple[Bags, Tensor] | None = None  # unless the whole gradient was

    @abstractmethod
    def pool(self, bags: Bags, dtype: torch.dtype = torch.float32) -> Tensor:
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

    def prepare_update(self, bags: Bags) -> None:  # noqa: B027
        """May do now what the update of these bags needs no gradient for."""

    def receive(self, bags: Bags, grads: Tensor, whole: bool = False) -> Tensor | None:
        """Takes the gradient [B, F, E] of what `pool` gave, for the next `step`.

        Returns that of every row, if it is asked for or needed. It may be changed in place.
        For a lazy optimizer it has one more column, which is above 0 in the rows that are used,
        so that its sum across workers tells a row without a gradient from one that none used.
        """
        if not (whole or self._optimizer.updates_all_rows):
            self._received = bags, grads
            return None
        if self._is_lazy:
            grads = functional.pad(grads, (0, 1), value=1)
        ascent = self.table.new_full((), -1.0)  # from zeros, SGD at this rate leaves the gradient
        self.update_rows(self._gradient.zero_(), {}, _SGD, bags, grads, StepScalars(ascent, ascent))
        return self._gradient

    def squared_norm(self) -> Tensor:
        """Of the gradient that it has received."""
        if self._received is None:
            return squared_norm(self.table, self._whole_gradient(), self._optimizer)
        return self._row_gradients(*self._received)[1].square().sum()

    def step(self, scalars: StepScalars) -> None:
        if self._received is None:
            self._step_whole(scalars)
            return
        (bags, grads), self._received = self._received, None
        if scalars.clip is not None:
            grads, scalars = grads * scalars.clip, scalars._replace(clip=None)
        self.update_rows(self.table, self.slots, self._optimizer, bags, grads, scalars)

    def update(self, bags: Bags, grads: Tensor, scalars: StepScalars) -> None:
        self.receive(bags, grads)
        self.step(scalars)

    def _step_whole(self, scalars: StepScalars) -> None:
        """A lazy optimizer's unused rows are put back, as finding them would wait for a GPU."""
        lazy = [self.table, *self.slots.values()] if self._is_lazy else []
        before = [values.clone() for values in lazy]
        apply_update(self.table, self._whole_gradient(), self.slots, self._optimizer, scalars)
        for values, old in zip(lazy, before, strict=True):
            torch.where(self._gradient[:, -1:] > 0, values, old, out=values)

    def _whole_gradient(self) -> Tensor:
        return self._gradient[:, : self.table.shape[1]].contiguous()

    def _row_gradients(self, bags: Bags, grads: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct rows that the bags use, and the summed gradient of each."""
        rows, bag_of_row, counts = self._entries(bags)
        grads = grads.flatten(0, 1).float()
        if self._is_mean:
            grads = grads / counts.clamp(min=1)[:, None]
        rows, order = rows.sort(stable=True)
        rows, uses = rows.unique_consecutive(return_counts=True)
        # Unlike `index_add_` on a GPU, it adds in the same order every time.
        firsts = uses.cumsum(0) - uses
        return rows, functional.embedding_bag(bag_of_row[order], grads, firsts, mode="sum")

    def _entries(self, bags: Bags) -> tuple[Tensor, Tensor, Tensor]:
        """The row and the bag of each id that is within its table, and their number by bag."""
        bag = torch.repeat_interleave(bags.lengths.flatten().long(), output_size=len(bags.ids))
        feature = bag % max(1, len(self._sizes))
        rows = self._first_rows[feature] + bags.ids
        present = (bags.ids >= 0) & (rows < self._first_rows[feature + 1])
        return rows[present], bag[present], bag[present].bincount(minlength=bags.lengths.numel())

    @cached_property
    def _gradient(self) -> Tensor:
        return self._allocate(self.table.shape[1] + self._is_lazy)

    def _allocate(self, width: int) -> Tensor:
        return torch.empty(sum(self._sizes), width, device=self._first_rows.device)
