"""Torch tensors as the checkpoint sees them."""

import numpy as np
import torch
from torch import nn

from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.initializers import Initializer
from ranking.core.checkpoint.keras_names import KerasTensor
from ranking.core.checkpoint.state import USERS_PREFIX, State, StateTensor


def network_state(network: nn.Module, is_users: bool) -> State:
    tensors = network.state_dict().items()
    if is_users:
        state = {name: state_tensor(values, initializers.keep) for name, values in tensors}
        for name, path in getattr(network, "keras_paths", {}).items():
            state[name] = KerasTensor(**vars(state[name]), path=path)
        return {USERS_PREFIX + name: tensor for name, tensor in state.items()}
    declared = {
        f"{path}.{name}" if path else name: initializer
        for path, layer in network.named_modules()
        for name, initializer in getattr(layer, "initializers", {}).items()
    }
    return {name: state_tensor(values, declared.get(name)) for name, values in tensors}


def state_tensor(tensor: torch.Tensor, initializer: Initializer | None = None) -> StateTensor:
    values = torch.atleast_1d(tensor.detach())

    def write(start: int, rows: np.ndarray) -> None:
        values[start : start + len(rows)] = torch.from_numpy(np.require(rows, requirements="W"))

    def read(start: int, stop: int) -> np.ndarray:
        return values[start:stop].float().cpu().numpy()

    return StateTensor(tuple(values.shape), read, write, initializer=initializer)
