"""The one batch type, from the readers to both frameworks."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ranking.core.features import offsets_of

Batch: TypeAlias = dict[str, np.ndarray]
"""B rows with D dense and F sparse features.

    label    float32 [B]
    weight   float32 [B]      0 for padding
    dense    float32 [B, D]
    ids      int32   [B, I]   each row's bags, side by side; flat [N] where `lengths` is present
    lengths  int32   [B, F]   only where bags vary in length
    row      int64   [B]      the row's number in its data set; PADDING for padding

Id 0 is a real id. NO_ID marks a place in a bag that holds none.
"""

NO_ID = -1
PADDING = -1


class Sliceable:
    """A batch whose rows can be taken by `[start:stop]`, as views."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._id_offsets = offsets_of(batch["lengths"].sum(axis=1)) if "lengths" in batch else None

    def __getitem__(self, rows: slice) -> Batch:
        part = {name: column[rows] for name, column in self._batch.items()}
        if self._id_offsets is not None:
            first, last = self._id_offsets[[rows.start, rows.start + len(part["label"])]]
            part["ids"] = self._batch["ids"][first:last]
        return part


def split_batch(batch: Batch, size: int) -> list[Batch]:
    """Cuts a batch into views of `size` rows."""
    whole = Sliceable(batch)
    return [whole[start : start + size] for start in range(0, len(batch["label"]), size)]


def join_batches(parts: Sequence[Batch]) -> Batch:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
