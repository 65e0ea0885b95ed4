"""A list of tasks that each give a table, as a Ray data set."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import ray
from ray.data import Dataset, Datasource, ReadTask
from ray.data.block import BlockMetadata

from ranking.core.errors import RankingError
from ranking.ray_runtime.pacing import pace
from ranking.ray_runtime.splitting import keeping_every_row
from ranking.ray_runtime.task_errors import original


class _Tasks(Datasource):
    def __init__(self, tasks: list[ReadTask]) -> None:
        super().__init__()
        self._tasks = tasks

    def get_name(self) -> str:
        return "Rows"

    def estimate_inmemory_data_size(self) -> int | None:
        return None

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ReadTask]:
        return self._tasks


def read_blocks(
    reader: Callable[[Any], pa.Table],
    blocks: Sequence[tuple[Any, int | None]],
    **options: Any,
) -> Dataset:
    """One task, in order, for each (argument of `reader`, rows that it gives)."""
    shared = ray.put(reader)  # it holds the index, which is too large to send with each task
    tasks = [
        ReadTask(
            partial(_read, shared, block),
            BlockMetadata(num_rows=rows, size_bytes=None, input_files=None, exec_stats=None),
        )
        for block, rows in blocks
    ]
    dataset = ray.data.read_datasource(_Tasks(tasks), override_num_blocks=len(tasks), **options)
    dataset.context.execution_options.preserve_order = True
    pace(dataset)
    return keeping_every_row(dataset)


def tasks_on_ray(
    task: Callable[[Any], pa.Table], arguments: Sequence[Any], nodes: dict[str, str] | None = None
) -> Iterator[pa.Table]:
    """A `RunTasks` that is a Ray Data job."""
    dataset = read_blocks(task, [(argument, None) for argument in arguments], label_selector=nodes)
    dataset.context.enable_progress_bars = False
    try:
        yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow")
    except RankingError as error:
        raise original(error) from None


def _read(shared: Any, block: Any) -> list[pa.Table]:
    return [_reader(shared)(block)]


@lru_cache(maxsize=2)
def _reader(shared: Any) -> Any:
    """A process keeps it for its next task, with the files that it has unpacked and opened."""
    return ray.get(shared)
