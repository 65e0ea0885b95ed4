"""How a worker's steps reach it. The training loops see only this interface, not Ray."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from ranking.core.batch import Batch, split_batch
from ranking.data.loading.preprocess import Preprocess, preprocessed
from ranking.data.loading.steps import Steps


class Feed(Protocol):
    def batches(self) -> Iterator[Batch]: ...

    def torch_batches(self) -> Iterator[dict[str, Any]]: ...


class LocalFeed:
    """Decodes in this process, one block ahead."""

    def __init__(self, steps: Steps, preprocess: Preprocess | None = None) -> None:
        self._steps, self._preprocess = steps, preprocess

    def batches(self) -> Iterator[Batch]:
        for block in self._blocks():
            for batch in split_batch(block, self._steps.batch_size):
                yield preprocessed(batch, self._preprocess)

    def torch_batches(self) -> Iterator[dict[str, Any]]:
        from ranking.data.loading.to_torch import to_tensors

        return map(to_tensors, self.batches())

    def _blocks(self) -> Iterator[Batch]:
        with ThreadPoolExecutor(1) as reader:
            ready: Future[Batch] | None = None
            for block in self._steps.blocks():
                current, ready = ready, reader.submit(self._steps.read, block)
                if current:
                    yield current.result()
            if ready:
                yield ready.result()
