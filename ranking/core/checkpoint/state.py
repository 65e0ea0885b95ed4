"""A model's tensors as both frameworks show them: by name, and by range of rows.

embeddings.<feature>            [rows, width]
<layer>.weight, <layer>.bias    [out, in], [out]
<layer>.norm.<part>             [out]: `scale`, `bias`, `running_mean`, `running_variance`
network.<name>                  any tensor of a user's own model
<parameter>:<slot>              optimizer state: `accumulator`, `mean` or `variance`
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ranking.core.checkpoint.placement import Shard

PIECE_BYTES = 64 << 20
USERS_PREFIX = "network."
NORM_EPSILON, NORM_MOMENTUM = 1e-5, 0.1  # of batch norm, as in Torch
SLOTS = {
    "sgd": (),
    "adagrad": ("accumulator",),
    "rowwise_adagrad": ("accumulator",),
    "adam": ("mean", "variance"),
}


@dataclass(frozen=True)
class StateTensor:
    """Access to a float32 tensor that may be too large to copy whole."""

    shape: tuple[int, ...]
    read: Callable[[int, int], np.ndarray]  # (start, stop) -> rows
    write: Callable[[int, np.ndarray], None]  # (start, rows)
    shard: range | None = None  # the rows that this worker alone holds; None if each holds all

    @staticmethod
    def of_array(values: np.ndarray) -> "StateTensor":
        def write(start: int, rows: np.ndarray) -> None:
            values[start : start + len(rows)] = rows

        return StateTensor(values.shape, lambda start, stop: values[start:stop], write)

    @property
    def held(self) -> range:
        return range(self.shape[0]) if self.shard is None else self.shard

    def pieces(self) -> Iterator[tuple[int, int]]:
        """Ranges of the held rows that are small enough to copy."""
        rows = max(1, PIECE_BYTES // max(1, 4 * math.prod(self.shape[1:])))
        for start in self.held[::rows]:
            yield start, min(start + rows, self.held.stop)

    def shifted(self, by: int, rows: int, shard: range | None) -> "StateTensor":
        """A tensor of `rows` rows, whose row r is row r + `by` of this one."""
        return StateTensor(
            (rows, *self.shape[1:]),
            lambda start, stop: self.read(start + by, stop + by),
            lambda start, values: self.write(start + by, values),
            shard,
        )


State: TypeAlias = dict[str, StateTensor]


def slot_widths(optimizer: str, width: int) -> dict[str, int]:
    """The state that an optimizer keeps for each row of a table."""
    return dict.fromkeys(SLOTS[optimizer], 1 if optimizer == "rowwise_adagrad" else width)


def weights_of(state: State) -> State:
    return {name: tensor for name, tensor in state.items() if ":" not in name}


def split_tables(
    stacked: StateTensor, vocab_sizes: Sequence[int], parts: Sequence[int | Shard], suffix: str = ""
) -> State:
    """Names the parts that lie one below the other in a tensor: features' tables, or shards."""
    state, first = {}, 0
    for part in parts:
        feature, shard = (
            (part, None) if isinstance(part, int) else (part.feature, range(part.start, part.stop))
        )
        tensor = stacked.shifted(first - (shard.start if shard else 0), vocab_sizes[feature], shard)
        state[f"embeddings.{feature}{suffix}"] = tensor
        first += len(tensor.held)
    return state
