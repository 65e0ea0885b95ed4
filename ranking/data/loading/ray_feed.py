"""A worker's steps, decoded by Ray Data tasks."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import ray
from ray.data import Dataset

from ranking.core.batch import Batch
from ranking.core.kernels.hashing import permutation
from ranking.data.loading.arrow import to_arrays, to_table
from ranking.data.loading.feeds import REMOTE_TASKS, finished_ahead
from ranking.data.loading.preprocess import Preprocess, preprocessed
from ranking.data.loading.ray_tasks import read_blocks
from ranking.data.loading.reading import ByPlaces, BySpans, by_spans
from ranking.data.loading.steps import Steps

# Ray plans all of a data set's tasks at once, so a long run is a series of data sets.
_BLOCKS_PER_DATASET = 1024
# Ray spends about 40 ms on a task. A shuffled one then also reads two chunks of a lane at once.
_STORED_BLOCK_ROWS, _SHUFFLED_BLOCK_ROWS, _BLOCK_BYTES = 131_072, 262_144, 64 << 20
_MOST_FINISHING_THREADS = 4
# What each worker leaves of its CPU, so that reading goes on in a cluster that is full of them.
_READER_CPUS = 0.25


def _as_table(read: Callable[[range], Batch], task: range) -> pa.Table:
    # Multi-hot bags are made by the worker, so that only the real ids cross the object store.
    return to_table(read(task))


def start_readers(count: int, nodes: dict[str, str] | None, reads_eval_ahead: bool = False) -> None:
    """Lets their processes start, and load the compiler, while the model is being built.

    With one more for evaluation rows, or a task of either kind would wait seconds for a new one.
    """
    task = ray.remote(_load_compiler).options(num_cpus=_READER_CPUS, label_selector=nodes)
    for _ in range(count + reads_eval_ahead):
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
        self._steps, self._preprocess, self._nodes = steps, preprocess, nodes
        self._tasks = max(tasks, REMOTE_TASKS if steps.split.source.grain.is_remote else 1)
        rows = _STORED_BLOCK_ROWS if steps.order.seed is None else _SHUFFLED_BLOCK_ROWS
        rows = min(rows, max(1, _BLOCK_BYTES // steps.bytes_per_row))
        self._reading = by_spans(steps) or ByPlaces(steps, rows, in_turn=False)

    def batches(self) -> Iterator[Batch]:
        return self._finished(partial(preprocessed, preprocess=self._preprocess))

    def torch_batches(self) -> Iterator[dict[str, Any]]:
        from ranking.data.loading.collate import Collate

        return self._finished(Collate(self._preprocess))

    def _finished(self, finish: Callable[[Batch], Any]) -> Iterator[Any]:
        blocks = self._reading.blocks(self._results)
        if self._preprocess:  # a user's function gets one batch after another, as they are needed
            return finished_ahead(blocks, self._steps, finish, rows=1)
        return finished_ahead(
            blocks, self._steps, finish, min(self._tasks, _MOST_FINISHING_THREADS)
        )

    def _results(self, read: Callable[[range], Batch], tasks: Iterator[range]) -> Iterator[Batch]:
        is_held = isinstance(self._reading, BySpans)  # for long, and so not in Ray's store
        for dataset in self._datasets(partial(_as_table, read), tasks):
            for table in dataset.iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            ):
                rows = to_arrays(table)
                yield {name: column.copy() for name, column in rows.items()} if is_held else rows

    def _datasets(
        self, read: Callable[[range], pa.Table], tasks: Iterator[range]
    ) -> Iterator[Dataset]:
        while group := list(islice(tasks, _BLOCKS_PER_DATASET)):
            dataset = read_blocks(
                read,
                [(task, len(task)) for task in group],
                num_cpus=_READER_CPUS,
                label_selector=self._nodes,
                compute=ray.data.TaskPoolStrategy(size=self._tasks),
            )
            dataset.context.enable_progress_bars = False
            # Ray would read ahead until its whole object store is full. Each task needs room for
            # the block that it makes and one that waits, beside those that the consumer holds.
            budget = (2 * self._tasks + 4) * max(map(len, group)) * self._steps.bytes_per_row
            limits = ray.data.ExecutionResources.for_limits(object_store_memory=budget)
            dataset.context.execution_options.resource_limits = limits
            yield dataset
