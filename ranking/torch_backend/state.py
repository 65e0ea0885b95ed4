"""Torch tensors as the checkpoint sees them."""

import numpy as np
import torch

from ranking.core.checkpoint.state import StateTensor


def state_tensor(tensor: torch.Tensor) -> StateTensor:
    values = torch.atleast_1d(tensor.detach())

    def write(start: int, rows: np.ndarray) -> None:
        values[start : start + len(rows)] = torch.from_numpy(np.require(rows, requirements="W"))

    return StateTensor(
        tuple(values.shape), lambda start, stop: values[start:stop].float().cpu().numpy(), write
    )
