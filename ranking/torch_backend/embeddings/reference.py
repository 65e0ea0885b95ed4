"""Tables of one width in one tensor, with an optimizer that touches only the rows in use."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from ranking.core.checkpoint.placement import Shard
from ranking.core.checkpoint.state import State, slot_widths, split_tables
from ranking.core.config.settings import EmbeddingOptimizerConfig
from ranking.core.features import offsets_of
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.optimizers import Pace, descend
from ranking.torch_backend.state import state_tensor

_SGD = EmbeddingOptimizerConfig(name="sgd")


class Embeddings:
    """In plain Torch operations: the reference, and the path for any device.

    Subclasses replace `pool` and `update_rows` with kernels. A table may have no rows.
    """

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
        widths = slot_widths(optimizer.name, width)
        self.slots = {slot: self._allocate(width) for slot, width in widths.items()}

    def named(self, vocab_sizes: Sequence[int], parts: Sequence[int | Shard]) -> State:
        """The state, where the tables here are these parts of a model's tables."""
        parts = [part for part, rows in zip(parts, self._sizes, strict=True) if rows]
        state = split_tables(state_tensor(self.table), vocab_sizes, parts)
        for slot, values in self.slots.items():
            state |= split_tables(state_tensor(values), vocab_sizes, parts, f":{slot}")
        return state

    def pool(self, bags: Bags) -> Tensor:
        """[B, F, E]; an empty bag gives zeros."""
        rows, _, counts = self._entries(bags)
        mode, starts = "mean" if self._is_mean else "sum", counts.cumsum(0) - counts
        pooled = functional.embedding_bag(rows, self.table, starts, mode=mode)
        return pooled.view(*bags.lengths.shape, self.table.shape[1])

    def update(self, bags: Bags, grads: Tensor, pace: Pace) -> None:
        """`grads` [B, F, E] is the gradient of what `pool` gave."""
        if self._optimizer.updates_all_rows:
            self.whole_gradient(bags, grads)
            self.apply_whole_gradient(pace)
        else:
            self.update_rows(self.table, self.slots, self._optimizer, bags, grads, pace)

    def whole_gradient(self, bags: Bags, grads: Tensor) -> Tensor:
        """Of every row. It is kept for `apply_whole_gradient`, and may be changed in place."""
        ascent = grads.new_full((), -1.0)
        self.update_rows(self._gradient.zero_(), {}, _SGD, bags, grads, Pace(ascent, ascent))
        return self._gradient

    def apply_whole_gradient(self, pace: Pace) -> None:
        descend(self.table, self._gradient, self.slots, self._optimizer, pace)

    def update_rows(
        self,
        table: Tensor,
        slots: dict[str, Tensor],
        optimizer: EmbeddingOptimizerConfig,
        bags: Bags,
        grads: Tensor,
        pace: Pace,
    ) -> None:
        rows, bag_of_row, counts = self._entries(bags)
        grads = grads.flatten(0, 1)
        if self._is_mean:
            grads = grads / counts.clamp(min=1)[:, None]
        # Adagrad squares the gradient, so duplicates are summed first.
        rows, place = rows.unique(return_inverse=True)
        sums = grads.new_zeros(len(rows), grads.shape[1]).index_add_(0, place, grads[bag_of_row])
        values, used_slots = table[rows], {slot: kept[rows] for slot, kept in slots.items()}
        descend(values, sums, used_slots, optimizer, pace)
        table[rows] = values
        for slot, used in used_slots.items():
            slots[slot][rows] = used

    @cached_property
    def _gradient(self) -> Tensor:
        return self._allocate(self.table.shape[1])

    def _allocate(self, width: int) -> Tensor:
        return torch.empty(sum(self._sizes), width, device=self._first_rows.device)

    def _entries(self, bags: Bags) -> tuple[Tensor, Tensor, Tensor]:
        """The row and the bag of each id that is within its table, and their number by bag."""
        bag = torch.repeat_interleave(bags.lengths.flatten().long(), output_size=len(bags.ids))
        feature = bag % max(1, len(self._sizes))
        rows = self._first_rows[feature] + bags.ids
        present = (bags.ids >= 0) & (rows < self._first_rows[feature + 1])
        return rows[present], bag[present], bag[present].bincount(minlength=bags.lengths.numel())
