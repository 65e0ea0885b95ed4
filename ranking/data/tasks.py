"""Work on a whole data set, as tasks that threads or Ray can run, and the files they pass on."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.core.system.machine import usable_cores
from ranking.core.system.storage import Location

RunTasks = Callable[[Callable[[Any], pa.Table], Sequence[Any]], Iterator[pa.Table]]

_MAX_THREADS = 8  # each task holds a block in memory


def tasks_in_threads(
    task: Callable[[Any], pa.Table], arguments: Sequence[Any]
) -> Iterator[pa.Table]:
    threads = min(usable_cores(), _MAX_THREADS)
    running: deque[Future[pa.Table]] = deque()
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


def write_spill(
    file: Location, table: pa.Table, partition_of_row: np.ndarray, partitions: int
) -> None:
    """One file from which each partition's rows can be read alone: their offsets, then the rows."""
    order = np.argsort(partition_of_row, kind="stable")
    firsts = offsets_of(np.bincount(partition_of_row, minlength=partitions))
    segments = []
    for start, stop in pairwise(firsts):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.take(order[start:stop]))
        segments.append(sink.getvalue())
    offsets = 8 * (partitions + 1) + offsets_of(tuple(map(len, segments)))
    file.write_bytes(b"".join([offsets.tobytes(), *segments]))


def read_spill(file: Location, partition: int) -> pa.Table:
    with file.open() as stream:
        start, stop = np.frombuffer(stream.read_at(16, 8 * partition), np.int64).tolist()
        stream.seek(start)
        return pa.ipc.open_stream(stream.read_buffer(stop - start)).read_all()
