"""Shards that give every worker of Ray Train the same number of batches, as DDP needs."""

from collections.abc import Iterable, Iterator
from copy import copy
from typing import Any

import numpy as np
import pyarrow as pa
import ray.train
from ray.data import DataIterator, Dataset
from ray.data.block import BlockAccessor
from ray.data.iterator import _IterableFromIterator
from ray.train.utils import _in_ray_train_worker

from ranking.core.errors import DataError
from ranking.ray_runtime.lockstep import in_lockstep

_PADDING_ROWS = 2  # batch norm refuses one


class Shard(DataIterator):
    _split: str  # a name that the shards of one split share
    _rows_fetched = 0

    def _create_batch_iterator(self, ref_bundles_iter: Any, *args: Any, **kwargs: Any) -> Any:
        def counted() -> Iterator[Any]:
            for bundle in ref_bundles_iter:
                self._rows_fetched += bundle.num_rows()
                yield bundle

        return super()._create_batch_iterator(counted(), *args, **kwargs)

    def _iter_batches(self, **options: Any) -> Iterable[Any]:
        is_one_of_several = _in_ray_train_worker() and ray.train.get_context().get_world_size() > 1
        if not is_one_of_several or options["batch_size"] is None:
            return super()._iter_batches(**options)
        return _IterableFromIterator(lambda: self._padded_epoch(**options))

    def _padded_epoch(
        self, _collate_fn: Any = None, _finalize_fn: Any = None, **options: Any
    ) -> Iterator[Any]:
        rank = ray.train.get_context().get_world_rank()
        collate = _collate_fn or (lambda batch: batch)
        samples: list[Any] = []
        reader = copy(self)  # with a count for this epoch alone
        reader._rows_fetched = 0

        def keep_and_collate(batch: Any) -> Any:
            if not samples:
                samples.append(copy(batch))  # `collate` may replace its columns
            return collate(batch)

        def batches() -> Iterator[Any]:
            yield from DataIterator._iter_batches(
                reader, _collate_fn=keep_and_collate, _finalize_fn=_finalize_fn, **options
            )
            if not samples:
                raise DataError(
                    f"the shard of worker {rank} has too few rows for a batch, so the others "
                    "would wait for it. Use fewer workers, or more rows."
                )

        def padding() -> Any:
            rows = options["batch_size"] if options["drop_last"] else _PADDING_ROWS
            block = BlockAccessor.for_block(_weightless(samples[0], rows))
            batch = collate(block.to_batch_format(options["batch_format"]))
            return _finalize_fn(batch).data if _finalize_fn else batch

        def certain_steps() -> int:
            return int(reader._rows_fetched // options["batch_size"])

        return in_lockstep(batches(), certain_steps, padding, self._split, rank)


def unpadded_tables(rows: Any, batch_size: int) -> Iterator[pa.Table]:
    """One epoch of any data set or shard, for a reader that keeps its workers in step itself."""
    options: dict[str, Any] = {"batch_size": batch_size, "batch_format": "pyarrow"}
    if isinstance(rows, Dataset):
        rows = rows.iterator()
    if isinstance(rows, Shard):
        return iter(DataIterator._iter_batches(rows, **options))
    return iter(rows.iter_batches(**options))


def _weightless(batch: Any, rows: int) -> pa.Table:
    """Copies of a row with a weight of 0, or no rows where there is no weight to say so."""
    table = BlockAccessor.for_block(BlockAccessor.batch_to_block(batch)).to_arrow()
    if "weight" not in table.column_names or not pa.types.is_floating(table["weight"].type):
        return table.slice(0, 0)
    zeros = pa.array(np.zeros(rows), table["weight"].type)
    copies = table.take(np.zeros(rows, np.int64))
    return copies.set_column(table.column_names.index("weight"), "weight", zeros)
