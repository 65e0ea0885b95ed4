"""A user's function on each batch: `data.collate_fn`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranking.core.batch import NO_ID, PADDING, Batch
from ranking.core.config.users_code import import_target
from ranking.core.errors import ConfigError

Preprocess = Callable[[Batch], Mapping[str, Any]]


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
        if "lengths" not in batch:  # it may have made ids of NO_ID, whose rows lazy Adam would move
            result["ids"] = np.where(batch["row"][:, None] == PADDING, NO_ID, result["ids"])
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
