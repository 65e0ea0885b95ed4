"""How a worker's steps reach it. The training loops see only this interface, not Ray."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ranking.core.batch import Batch, split_batch
from ranking.core.config.users_code import import_target
from ranking.core.errors import ConfigError
from ranking.data.loading.steps import Steps

Preprocess = Callable[[Batch], Mapping[str, Any]]


class Feed(Protocol):
    def batches(self) -> Iterator[Batch]: ...

    def torch_batches(self, device: Any) -> Iterator[dict[str, Any]]: ...


class LocalFeed:
    """Decodes in this process, one block ahead."""

    def __init__(self, steps: Steps, preprocess: Preprocess | None = None) -> None:
        self._steps, self._preprocess = steps, preprocess

    def batches(self) -> Iterator[Batch]:
        for block in self._blocks():
            for batch in split_batch(block, self._steps.batch_size):
                yield preprocessed(batch, self._preprocess)

    def torch_batches(self, device: Any) -> Iterator[dict[str, Any]]:
        from ranking.data.loading.to_torch import to_tensors

        return (to_tensors(batch, device) for batch in self.batches())

    def _blocks(self) -> Iterator[Batch]:
        with ThreadPoolExecutor(1) as reader:
            ready: Future[Batch] | None = None
            for block in self._steps.blocks():
                current, ready = ready, reader.submit(self._steps.read, block)
                if current:
                    yield current.result()
            if ready:
                yield ready.result()


def preprocessed(batch: Batch, preprocess: Preprocess | None) -> Batch:
    """Applies a user's function to its own copy. Columns that it leaves out are kept."""
    if preprocess is None:
        return batch
    changed = preprocess({name: column.copy() for name, column in batch.items()})
    if not isinstance(changed, Mapping):
        raise ConfigError(f"data.collate_fn returned {type(changed).__name__}; expected a dict.")
    dtypes = {name: column.dtype for name, column in batch.items()}
    return batch | {name: np.asarray(value, dtypes.get(name)) for name, value in changed.items()}


@dataclass(frozen=True)
class _KeepingShapes:
    """Compiled code trusts a batch's shapes, so a user's function must not change them."""

    function: Preprocess

    def __call__(self, batch: Batch) -> Batch:
        result = preprocessed(batch, self.function)
        shapes = {name: column.shape for name, column in batch.items()}
        if "lengths" in batch:
            lengths = result["lengths"]
            shapes["ids"] = (int(lengths.sum()) if lengths.min() >= 0 else -1,)
        for name, shape in shapes.items():
            if result[name].shape != shape:
                raise ConfigError(
                    f"data.collate_fn gave '{name}' the shape {list(result[name].shape)}; expected "
                    f"{list(shape)}. To leave a row out, set its weight to 0."
                )
        return result


def load_preprocess(dotted_name: str | None) -> Preprocess | None:
    """The function, or an instance of the class, that `data.collate_fn` names."""
    if dotted_name is None:
        return None
    target = import_target(dotted_name, "data.collate_fn")
    try:
        function = target() if isinstance(target, type) else target
    except TypeError as error:
        raise ConfigError(f"data.collate_fn: cannot make a {dotted_name} ({error}).") from None
    if not callable(function):
        raise ConfigError(f"data.collate_fn: {dotted_name} is not a function.")
    return _KeepingShapes(function)
