"""Any rows of a split, by their numbers, as an encoded batch."""

from dataclasses import dataclass, replace

import numpy as np

from ranking.core.batch import NO_ID, PADDING, Batch
from ranking.core.features import offsets_of
from ranking.data.encoding.encoding import Encoding
from ranking.data.loading.read_plan import copy_rows, copy_runs, plan_reads
from ranking.data.rows import Source


@dataclass(frozen=True)
class Split:
    """The training or the evaluation rows, ready to be encoded."""

    source: Source
    encoding: Encoding
    class_weights: tuple[float, ...] | None = None

    def take(self, numbers: np.ndarray) -> Batch:
        """The rows with these numbers, in this order; PADDING gives a row of no ids or weight."""
        return self.encoding.expand_late(self.before_expansion()._gather(numbers))

    def before_expansion(self) -> "Split":
        """Gives smaller batches, which this split's `encoding.expand_late` completes."""
        is_late = self.encoding.can_expand_late
        return replace(self, encoding=self.encoding.unexpanded()) if is_late else self

    def _gather(self, numbers: np.ndarray) -> Batch:
        count, encoding, features = len(numbers), self.encoding, self.encoding.features
        batch = {
            "label": np.zeros(count, np.float32),
            "weight": np.zeros(count, np.float32),
            "dense": np.zeros((count, features.num_dense), np.float32),
        }
        if features.bag_sizes is None:
            batch["lengths"] = np.zeros((count, features.num_sparse), np.int32)
        else:
            batch["ids"] = np.empty((count, sum(features.bag_sizes)), np.int32)
            batch["ids"][numbers == PADDING] = NO_ID
        ragged = []
        for read in plan_reads(numbers):
            rows = self.source.read(read.start, read.stop)
            part = encoding.encode(rows, np.arange(read.start, read.stop))
            for name, column in batch.items():
                copy_rows(part[name], read, column)
            if "lengths" in batch:
                ragged.append((part["ids"], offsets_of(part["lengths"].sum(1)), read))
        if "lengths" in batch:
            offsets = offsets_of(batch["lengths"].sum(axis=1))
            batch["ids"] = np.empty(offsets[-1], np.int32)
            for ids, part_offsets, read in ragged:
                copy_runs(ids, part_offsets, read.picks, batch["ids"], offsets, read.places)
        if self.class_weights:
            batch["weight"] *= np.array(self.class_weights, np.float32)[batch["label"].astype(int)]
        return {**batch, "row": numbers}
