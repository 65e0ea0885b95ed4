"""The `collate_fn` for Ray Data's `iter_torch_batches`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data.collate_fn import ArrowBatchCollateFn

from ranking.data.loading.arrow import to_arrays
from ranking.data.loading.preprocess import Preprocess, preprocessed
from ranking.data.loading.to_torch import to_tensors


class Collate(ArrowBatchCollateFn):
    """Gives a flat dict of tensors under the column names.

    A column of lists gives all its values under its name, and their numbers for each row under
    `<name>_lengths`. `preprocess` gets the batch as NumPy arrays first, and returns the columns
    to replace or add.
    """

    def __init__(self, preprocess: Preprocess | None = None) -> None:
        self._preprocess = preprocess

    def __call__(self, batch: pa.Table | Mapping[str, np.ndarray]) -> Any:
        return to_tensors(preprocessed(to_arrays(batch), self._preprocess))
