"""Work on a whole data set, as tasks that threads or Ray can run."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import pyarrow as pa

from ranking.core.system.machine import usable_cores

RunTasks = Callable[[Callable[[Any], pa.Table], Sequence[Any]], Iterator[pa.Table]]
_Result = TypeVar("_Result")

_MAX_THREADS = 8  # each task holds a block in memory


def tasks_in_threads(task: Callable[[Any], _Result], arguments: Sequence[Any]) -> Iterator[_Result]:
    threads = min(usable_cores(), _MAX_THREADS)
    running: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for argument in arguments:
            if len(running) == threads:
                yield running.popleft().result()
            running.append(pool.submit(task, argument))
        while running:
            yield running.popleft().result()


def done() -> pa.Table:
    """The result of a task that leaves its work in a file."""
    return pa.table({"done": [True]})


def cut(rows: range, size: int) -> list[range]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
