"""The hand-off to Torch."""

from collections.abc import Mapping

import numpy as np
import torch

from ranking.core.errors import DataError


def to_tensors(
    arrays: Mapping[str, np.ndarray], device: torch.device | None = None
) -> dict[str, torch.Tensor]:
    tensors = {}
    for name, values in arrays.items():
        if values.dtype.kind not in "biuf":
            raise DataError(
                f"column '{name}' holds {values.dtype} values, which Torch has no tensor for. "
                "Drop the column, or turn it into numbers first."
            )
        # Ray's arrays are read-only views of shared memory, which Torch cannot express.
        tensor = torch.from_numpy(np.require(values, requirements=["C", "W"]))
        tensors[name] = tensor if device is None else tensor.to(device, non_blocking=True)
    return tensors
