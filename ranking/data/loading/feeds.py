"""How a worker's steps reach it. The training loops see only this interface, not Ray."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol, TypeVar

from ranking.core.batch import Batch, split_batch
from ranking.core.system.threads import read_ahead, tasks_in_threads
from ranking.data.loading.preprocess import Preprocess, preprocessed
from ranking.data.loading.reading import ByPlaces, by_spans
from ranking.data.loading.steps import Steps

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
        return self._finished(lambda batch: batch)

    def torch_batches(self) -> Iterator[dict[str, Any]]:
        from ranking.data.loading.to_torch import to_tensors

        return self._finished(to_tensors)

    def _finished(self, convert: Callable[[Batch], _Item]) -> Iterator[_Item]:
        steps, grain = self._steps, self._steps.split.source.grain
        rows = max(grain.read_rows, _LEAST_BLOCK_ROWS)
        reading = by_spans(steps) or ByPlaces(steps, rows, in_turn=not grain.is_remote)
        run = partial(tasks_in_threads, threads=REMOTE_TASKS) if grain.is_remote else map
        if self._preprocess is None:
            yield from finished_ahead(reading.blocks(run), steps, convert)
        else:  # a user's function is spared the threads
            for batch in finished_ahead(reading.blocks(run), steps, lambda batch: batch):
                yield convert(preprocessed(batch, self._preprocess))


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
    for batches in read_ahead(finished):
        yield from batches
