"""A model's tensors as both frameworks show them: by name, and by range of rows.

embeddings.<feature>            [rows, width]
<layer>.weight, <layer>.bias    [out, in], [out]
<layer>.norm.<part>             [out]: `scale`, `bias`, `running_mean`, `running_variance`
<layer>.<name>                  any other tensor that a layer declares
network.<name>                  any tensor of a user's own model
<parameter>:<slot>              optimizer state: `accumulator`, `mean` or `variance`
<tensor>:average                its moving average, with `trainer.ema_decay`
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ranking.core.checkpoint.initializers import Initializer

PIECE_BYTES = 64 << 20
USERS_PREFIX = "network."
AVERAGE = "average"
NORM_EPSILON, NORM_MOMENTUM = 1e-5, 0.1  # as in Torch


@dataclass(frozen=True)
class StateTensor:
    """Access to a float32 tensor that may be too large to copy whole."""

    shape: tuple[int, ...]
    read: Callable[[int, int], np.ndarray]  # (start, stop) -> rows
    write: Callable[[int, np.ndarray], None]  # (start, rows)
    shard: range | None = None  # the rows that this worker alone holds; None if each holds all
    initializer: Initializer | None = None

    @staticmethod
    def of_array(values: np.ndarray) -> "StateTensor":
        def write(start: int, rows: np.ndarray) -> None:
            values[start : start + len(rows)] = rows

        return StateTensor(values.shape, lambda start, stop: values[start:stop], write)

    @property
    def held(self) -> range:
        return range(self.shape[0]) if self.shard is None else self.shard

    @property
    def row_bytes(self) -> int:
        return 4 * math.prod(self.shape[1:])

    def pieces(
        self, rows: range | None = None, size: int | None = None
    ) -> Iterator[tuple[int, int]]:
        """Ranges of `rows`, by default all that are held, that are small enough to copy."""
        rows = self.held if rows is None else rows
        count = max(1, (size or PIECE_BYTES) // max(1, self.row_bytes))
        for start in rows[::count]:
            yield start, min(start + count, rows.stop)


State: TypeAlias = dict[str, StateTensor]


def weights_of(state: State) -> State:
    return {name: tensor for name, tensor in state.items() if ":" not in name}


def share_to_save(state: State, rank: int) -> State:
    """A worker's shards, and for the first also what all hold."""
    return {name: tensor for name, tensor in state.items() if rank == 0 or tensor.shard is not None}


def held_bytes(state: State) -> int:
    return sum(len(tensor.held) * tensor.row_bytes for tensor in state.values())


def swap_averages(state: State, back: bool = False) -> None:
    """Puts each moving average in its weight's place, and the weight in the average's."""
    names = [name for name in state if f"{name}:{AVERAGE}" in state]
    for name in reversed(names) if back else names:  # tied weights are one tensor with two names
        weight, average = state[name], state[f"{name}:{AVERAGE}"]
        for start, stop in weight.pieces():
            rows = weight.read(start, stop).copy()
            weight.write(start, average.read(start, stop))
            average.write(start, rows)
