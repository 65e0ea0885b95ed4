"""The `collate_fn` for Ray Data's `iter_torch_batches`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data.collate_fn import ArrowBatchCollateFn

from ranking.core.batch import Batch
from ranking.data.arrow import to_arrays
from ranking.data.feeds import Preprocess, preprocessed
from ranking.data.to_torch import to_tensors


class Collate(ArrowBatchCollateFn):
    """Gives a flat dict of tensors under the column names.

    A column of lists gives all its values under its name, and their numbers for each row under
    `<name>_lengths`. `preprocess` gets the batch as NumPy arrays first, and returns the columns
    to replace or add. `complete` is for the project's own feeds: it comes first, and gets no copy.
    """

    def __init__(
        self, preprocess: Preprocess | None = None, complete: Callable[[Batch], Batch] = dict
    ) -> None:
        self._preprocess, self._complete = preprocess, complete

    def __call__(self, batch: pa.Table | Mapping[str, np.ndarray]) -> Any:
        return to_tensors(preprocessed(self._complete(to_arrays(batch)), self._preprocess))
