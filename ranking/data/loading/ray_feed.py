"""A worker's steps, decoded by Ray Data tasks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import ray
from ray.data import Dataset

from ranking.core.batch import Batch, split_batch
from ranking.core.kernels.hashing import permutation
from ranking.data.loading.arrow import to_arrays, to_table
from ranking.data.loading.preprocess import Preprocess, preprocessed
from ranking.data.loading.ray_tasks import read_blocks
from ranking.data.loading.steps import Steps

# Ray plans all of a data set's tasks at once, so a long run is a series of data sets.
_BLOCKS_PER_DATASET = 1024
_PREFETCH_BATCHES = 4
_ROWS_AT_ONCE = 32_768
# What each worker leaves of its CPU, so that reading goes on in a cluster that is full of them.
_READER_CPUS = 0.25


def _read_steps(steps: Steps, block: range) -> pa.Table:
    # Multi-hot bags are made by the worker, so that only the real ids cross the object store.
    return to_table(steps.read_before_expansion(block))


def start_readers(count: int, nodes: dict[str, str] | None) -> None:
    """Lets their processes start, and load the compiler, while the model is being built."""
    task = ray.remote(_load_compiler).options(num_cpus=_READER_CPUS, label_selector=nodes)
    for _ in range(count):
        task.remote()


def _load_compiler() -> None:
    permutation(0, 1)


class RayFeed:
    def __init__(
        self,
        steps: Steps,
        preprocess: Preprocess | None = None,
        tasks: int = 2,
        nodes: dict[str, str] | None = None,
    ) -> None:
        """`nodes` is a label selector for those that may read."""
        self._steps, self._preprocess, self._tasks, self._nodes = steps, preprocess, tasks, nodes

    def batches(self) -> Iterator[Batch]:
        for dataset in self._datasets():
            for table in dataset.iter_batches(
                batch_size=self._rows_at_once, batch_format="pyarrow", prefetch_batches=1
            ):
                rows = self._steps.split.encoding.expand_late(to_arrays(table))
                for batch in split_batch(rows, self._steps.batch_size):
                    yield preprocessed(batch, self._preprocess)

    def torch_batches(self) -> Iterator[dict[str, Any]]:
        from ranking.data.loading.collate import CompletingCollate

        size = self._steps.batch_size
        # A user's function is promised one step, and cutting ragged ids would wait for the device.
        is_by_step = self._preprocess or self._steps.split.encoding.bag_sizes is None
        rows = size if is_by_step else self._rows_at_once
        for dataset in self._datasets():
            for tensors in dataset.iter_torch_batches(
                batch_size=rows,
                collate_fn=CompletingCollate(
                    self._preprocess, self._steps.split.encoding.expand_late
                ),
                prefetch_batches=_PREFETCH_BATCHES if rows == size else 1,
                device="cpu",  # the loop copies to a GPU, on a stream of its own
            ):
                if rows == size:
                    yield tensors
                else:
                    for parts in zip(*(each.split(size) for each in tensors.values()), strict=True):
                        yield dict(zip(tensors, parts, strict=True))

    @property
    def _rows_at_once(self) -> int:
        """Ray's threads spend about a millisecond on a batch, so they are given several steps."""
        return self._steps.batch_size * max(1, _ROWS_AT_ONCE // self._steps.batch_size)

    def _datasets(self) -> Iterator[Dataset]:
        steps = self._steps
        bytes_per_step = replace(steps, split=steps.split.before_expansion()).bytes_per_step
        blocks = steps.blocks()
        while group := list(islice(blocks, _BLOCKS_PER_DATASET)):
            dataset = read_blocks(
                partial(_read_steps, steps),
                [(block, len(block) * steps.batch_size) for block in group],
                num_cpus=_READER_CPUS,
                label_selector=self._nodes,
                compute=ray.data.TaskPoolStrategy(size=self._tasks),
            )
            dataset.context.enable_progress_bars = False
            # Ray would read ahead until its whole object store is full. Each task needs room for
            # the block that it makes and one that waits, beside those that the consumer holds.
            budget = (2 * self._tasks + 4) * max(map(len, group)) * bytes_per_step
            limits = ray.data.ExecutionResources.for_limits(object_store_memory=budget)
            dataset.context.execution_options.resource_limits = limits
            yield dataset
