"""Ray data sets that lose no row when they are split among workers.

Ray Train asks the data set itself for its shards, so a subclass works with any stock trainer.
"""

import inspect
import uuid
from collections.abc import Callable
from functools import wraps
from typing import Any

from ray.data import DataIterator, Dataset
from ray.data._internal.iterator.iterator_impl import DataIteratorImpl
from ray.data._internal.iterator.stream_split_iterator import StreamSplitDataIterator
from ray.data.dataset import MaterializedDataset

from ranking.ray_runtime.remainder import keeping_remainder
from ranking.ray_runtime.shards import Shard


class _Rows(Dataset):
    _split: str | None = None  # shared by the parts that one call of a `split` method made

    def streaming_split(
        self, n: int, *, equal: bool = False, locality_hints: Any = None
    ) -> list[DataIterator]:
        """Shards with every row between them, whose sizes differ by one at most."""
        # Always level: Keras cuts each epoch to the steps of the first, and Ray's unequal split
        # deals whole blocks, differently each time.
        rows, split = keeping_remainder(self), uuid.uuid4().hex
        shards = rows.streaming_split(n, equal=True, locality_hints=locality_hints)
        return [_as_shard(shard, split) for shard in shards]

    def iterator(self) -> DataIterator:
        return _as_shard(super().iterator(), self._split) if self._split else super().iterator()


class _MaterializedRows(_Rows, MaterializedDataset):  # type: ignore[type-arg]
    pass


class _StreamedShard(Shard, StreamSplitDataIterator):
    def materialize(self) -> Any:
        return keeping_every_row(super().materialize(), self._split)


class _StoredShard(Shard, DataIteratorImpl):
    def materialize(self) -> Any:
        return keeping_every_row(super().materialize(), self._split)


def _as_shard(iterator: DataIterator, split: str) -> DataIterator:
    is_streamed = isinstance(iterator, StreamSplitDataIterator)
    iterator.__class__ = _StreamedShard if is_streamed else _StoredShard
    vars(iterator)["_split"] = split
    return iterator


def keeping_every_row(dataset: Dataset, split: str | None = None) -> Dataset:
    """Changes the class of `dataset`, and so of all that its methods make of it."""
    dataset.__class__ = _MaterializedRows if isinstance(dataset, MaterializedDataset) else _Rows
    vars(dataset)["_split"] = split
    return dataset


def _keeping_class(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: _Rows, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if isinstance(result, Dataset):
            return keeping_every_row(result, self._split)
        if isinstance(result, list | tuple):
            split = uuid.uuid4().hex
            for part in result:
                if isinstance(part, Dataset):
                    keeping_every_row(part, split)
        return result

    return call


# `map_batches`, `random_shuffle` and the rest return a plain `Dataset`, whatever they are given.
for _name, _method in vars(Dataset).items():
    if inspect.isfunction(_method) and not _name.startswith("_") and _name not in vars(_Rows):
        setattr(_Rows, _name, _keeping_class(_method))
