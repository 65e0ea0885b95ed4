"""The AUC that is lost when each row gets another row's value of one feature.

Which row gives to which follows from their numbers alone, and so from neither the batches nor the
workers. The givers are drawn from all the rows, however those are sorted.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ranking.core.auc import Gather, ScoreCounts
from ranking.core.batch import PADDING, Batch
from ranking.core.errors import DivergedError
from ranking.core.features import offsets_of, runs_of
from ranking.core.kernels.hashing import key_of, permuted
from ranking.data.encoding.encoding import Encoding
from ranking.data.loading.preprocess import Preprocess, preprocessed
from ranking.training.learner import Learner

_KEY = key_of("importance")
_MOST_DONORS, _MOST_DONATED_VALUES = 1 << 17, 1 << 23
_SHARED_SCORES, _LEAST_SCORES = 1 << 21, 1 << 10  # that all the features count, and each one


@dataclass(frozen=True)
class Importance:
    names: tuple[str, ...]  # of the dense features, and then of the sparse ones
    ids_per_row: int

    def measure(
        self,
        learner: Learner,
        batches: Callable[[], Iterable[Batch]],
        rows: int,
        encoding: Encoding,
        preprocess: Preprocess | None,
    ) -> dict[str, float | None]:
        """`batches` gives this worker's stretch of the `rows`, before the user's function."""
        fitting = _MOST_DONATED_VALUES // (len(self.names) + self.ids_per_row)
        count = min(rows, _MOST_DONORS, max(1, fitting))
        donors = _Donors(batches(), rows, count, encoding, learner.gather)
        most = max(_LEAST_SCORES, _SHARED_SCORES // (1 + len(self.names)))
        counts = [ScoreCounts(most) for _ in range(1 + len(self.names))]
        for batch in batches():
            real, first = batch["row"] != PADDING, None
            for own, variant in zip(counts, donors.variants(batch), strict=True):
                variant = preprocessed(variant, preprocess)
                first, logits = first or variant, learner.predict(variant)[real]
                if not np.isfinite(logits).all():
                    raise DivergedError("a prediction is not finite once a feature is permuted")
                own.add(logits, first["label"][real], first["weight"][real])
        whole, *aucs = (own.auc(learner.gather) for own in counts)
        lost = (None if whole is None or auc is None else whole - auc for auc in aucs)
        return dict(zip(self.names, lost, strict=True))


class _Donors:
    """The features of `count` random rows, which every worker holds."""

    def __init__(
        self, batches: Iterable[Batch], rows: int, count: int, encoding: Encoding, gather: Gather
    ) -> None:
        self._rows, self._encoding = rows, encoding
        parts: list[list[np.ndarray]] = [[], [], []]
        for batch in batches:
            at, lengths = np.flatnonzero(self._places(batch) < count), self._lengths_of(batch)
            sizes = lengths.sum(axis=1)
            ids = batch["ids"].ravel()[runs_of(offsets_of(sizes)[at], sizes[at])]
            if len(at) or not parts[0]:
                for part, own in zip(parts, (lengths[at], batch["dense"][at], ids), strict=True):
                    part.append(own)
        lengths, dense, ids = map(np.concatenate, parts)
        table = gather(np.hstack([lengths, dense], dtype=np.float64))
        self._lengths = table[:, : lengths.shape[1]].astype(np.int32)
        self._dense = table[:, lengths.shape[1] :].astype(np.float32)
        self._ids = gather(ids[:, None].astype(np.float64))[:, 0].astype(np.int32)
        self._starts = offsets_of(self._lengths)[:-1].reshape(self._lengths.shape)

    def variants(self, batch: Batch) -> Iterator[Batch]:
        """The batch itself, and then with each feature from other rows."""
        encoding, donors = self._encoding, self._places(batch) % len(self._lengths)
        yield batch
        for feature in range(encoding.num_dense):
            variant = batch
            if encoding.dense_as != "tokens":
                variant = batch | {"dense": batch["dense"].copy()}
                variant["dense"][: len(donors), feature] = self._dense[donors, feature]
            if encoding.dense_as != "numbers":
                variant = self._with_bags(variant, encoding.num_sparse + feature, donors)
            yield variant
        for feature in range(encoding.num_sparse):
            yield self._with_bags(batch, feature, donors)

    def _places(self, batch: Batch) -> np.ndarray:
        """Of its real rows, which come first and in order, in a shuffle of all the rows."""
        first = int(batch["row"][0])
        return permuted(_KEY, self._rows, first, first + int((batch["row"] != PADDING).sum()))

    def _lengths_of(self, batch: Batch) -> np.ndarray:
        sizes = self._encoding.features.bag_sizes
        return batch["lengths"] if sizes is None else np.tile(sizes, (len(batch["row"]), 1))

    def _with_bags(self, batch: Batch, feature: int, donors: np.ndarray) -> Batch:
        real, sizes = slice(len(donors)), self._lengths[donors, feature]
        bags = self._ids[runs_of(self._starts[donors, feature], sizes)]
        if bag_sizes := self._encoding.features.bag_sizes:
            first, stop = offsets_of(bag_sizes)[feature : feature + 2]
            ids = batch["ids"].copy()
            ids[real, first:stop] = bags.reshape(len(donors), stop - first)
            return batch | {"ids": ids}
        lengths = batch["lengths"].copy()
        starts = offsets_of(lengths)[:-1].reshape(lengths.shape)
        lengths[real, feature] = sizes
        starts[real, feature] = len(batch["ids"]) + offsets_of(sizes)[:-1]
        ids = np.concatenate([batch["ids"], bags])[runs_of(starts.ravel(), lengths.ravel())]
        return batch | {"ids": ids, "lengths": lengths}
