"""How a worker's steps reach it. The training loops see only this interface, not Ray."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from ranking.core.batch import Batch, split_batch
from ranking.data.loading.preprocess import Preprocess, preprocessed
from ranking.data.loading.reading import reading_of
from ranking.data.loading.steps import Steps
from ranking.data.tasks import tasks_in_threads

REMOTE_TASKS = 4  # at once, as each spends most of its time waiting
_LEAST_BLOCK_ROWS = _FINISHED_ROWS = 32_768

_Item = TypeVar("_Item")


class Feed(Protocol):
    def batches(self) -> Iterator[Batch]: ...

    def torch_batches(self) -> Iterator[dict[str, Any]]: ...


class LocalFeed:
    """Decodes in this process, one block ahead."""

    def __init__(self, steps: Steps, preprocess: Preprocess | None = None) -> None:
        self._steps, self._preprocess = steps, preprocess

    def batches(self) -> Iterator[Batch]:
        steps, reading = self._steps, reading_of(self._steps)
        grain = steps.split.source.grain
        tasks = reading.tasks(max(grain.read_rows, _LEAST_BLOCK_ROWS), in_turn=not grain.is_remote)
        if grain.is_remote:
            results = tasks_in_threads(reading.read, tasks, REMOTE_TASKS)
        else:
            results = map(reading.read, tasks)
        for batch in finished_ahead(reading.assemble(results), steps, lambda batch: batch):
            yield preprocessed(batch, self._preprocess)

    def torch_batches(self) -> Iterator[dict[str, Any]]:
        from ranking.data.loading.to_torch import to_tensors

        return map(to_tensors, self.batches())


def finished_ahead(
    blocks: Iterator[Batch],
    steps: Steps,
    finish: Callable[[Batch], _Item],
    threads: int = 1,
    rows: int = _FINISHED_ROWS,
) -> Iterator[_Item]:
    """Other threads take the next `rows`, expand their bags, and `finish` each of their batches."""
    size = steps.batch_size

    def batches_of(rows: Batch) -> list[_Item]:
        return list(map(finish, split_batch(steps.split.encoding.expand_late(rows), size)))

    at_once = size * max(1, rows // size)
    parts = (part for block in blocks for part in split_batch(block, at_once))
    finished = (
        map(batches_of, parts) if threads == 1 else tasks_in_threads(batches_of, parts, threads)
    )
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, finished, None)
        while (batches := coming.result()) is not None:
            coming = thread.submit(next, finished, None)
            yield from batches
