"""Any rows of a split, by their numbers, as an encoded batch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from ranking.core.batch import NO_ID, PADDING, Batch
from ranking.core.features import offsets_of
from ranking.data.encoding.encoding import Encoding
from ranking.data.loading.read_plan import Read, copy_rows, copy_runs, plan_reads
from ranking.data.rows import Source


@dataclass(frozen=True)
class Split:
    """The training or the evaluation rows, ready to be encoded."""

    source: Source
    encoding: Encoding
    class_weights: tuple[float, ...] | None = None

    def take(self, numbers: np.ndarray) -> Batch:
        """The rows with these numbers, in this order; PADDING gives a row of no ids or weight."""
        compact = self.before_expansion()
        reads = plan_reads(numbers, self.source.grain)
        return self.encoding.expand_late(compact.gather(numbers, reads, compact._encoded))

    def before_expansion(self) -> "Split":
        """Gives smaller batches, which this split's `encoding.expand_late` completes."""
        return replace(self, encoding=self.encoding.before_expansion())

    def gather(
        self, numbers: np.ndarray, reads: Iterable[Read], rows_of: Callable[[int, int], Batch]
    ) -> Batch:
        """Moves what `rows_of` gives for each read to its places."""
        count, features = len(numbers), self.encoding.features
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
        for read in reads:
            part = rows_of(read.start, read.stop)
            if len(part["label"]) == count and np.array_equal(numbers, part["row"]):
                return part
            for name, column in batch.items():
                copy_rows(part[name], read, column)
            if "lengths" in batch:
                ragged.append((part["ids"], offsets_of(part["lengths"].sum(1)), read))
        if "lengths" in batch:
            offsets = offsets_of(batch["lengths"].sum(axis=1))
            batch["ids"] = np.empty(offsets[-1], np.int32)
            for ids, part_offsets, read in ragged:
                copy_runs(ids, part_offsets, read.picks, batch["ids"], offsets, read.places)
        return {**batch, "row": numbers}

    def _encoded(self, start: int, stop: int) -> Batch:
        numbers = np.arange(start, stop)
        batch = self.encoding.encode(self.source.read(start, stop), numbers)
        if self.class_weights:
            factors = np.array(self.class_weights, np.float32)[batch["label"].astype(int)]
            batch["weight"] = batch["weight"] * factors
        return batch | {"row": numbers}
