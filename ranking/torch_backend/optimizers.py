"""Torch's update formulas on whole tensors.

`torch.optim` has no row-wise Adagrad, takes seconds to import, and keeps its rate and step count
on the host, where a CUDA graph would freeze them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ranking.core.checkpoint.state import SLOTS, State
from ranking.core.config.settings import DenseOptimizerConfig, EmbeddingOptimizerConfig
from ranking.core.features import offsets_of
from ranking.torch_backend.state import state_tensor

_ALIGNMENT = 64  # values; matrix products are slower from other addresses


class Pace(NamedTuple):
    """Scalars on the device."""

    rate: Tensor
    step: Tensor  # float64; the first update is step 1


def descend(
    values: Tensor,
    grads: Tensor,
    slots: Mapping[str, Tensor],
    config: DenseOptimizerConfig | EmbeddingOptimizerConfig,
    pace: Pace,
) -> None:
    """Updates `values` and `slots` in place, and spoils `grads`."""
    if config.l2:
        grads.add_(values, alpha=config.l2)
    if config.name == "sgd":
        values.addcmul_(grads, pace.rate, value=-1)
        return
    if config.name == "adam":
        mean, variance = slots["mean"], slots["variance"]
        mean.lerp_(grads, 1 - config.beta1)
        variance.mul_(config.beta2).addcmul_(grads, grads, value=1 - config.beta2)
        scale = variance.sqrt().div_((1 - config.beta2**pace.step).sqrt())
        torch.mul(mean, pace.rate / (1 - config.beta1**pace.step), out=grads)
    else:
        squares = slots["accumulator"]
        if config.name == "rowwise_adagrad":
            squares += grads.square().mean(dim=1, keepdim=True)
        else:
            squares.addcmul_(grads, grads)
        scale = squares.sqrt()
        grads *= pace.rate
    values.addcdiv_(grads, scale.add_(float(config.epsilon)), value=-1)


class DenseOptimizer:
    """Moves the parameters into one tensor, so that a step is a few operations in all."""

    def __init__(
        self, parameters: Mapping[str, Tensor], config: DenseOptimizerConfig, device: torch.device
    ) -> None:
        self._parameters, self._config = parameters, config
        sizes = (-(-p.numel() // _ALIGNMENT) * _ALIGNMENT for p in parameters.values())
        self._starts = offsets_of(tuple(sizes)).tolist()
        self._values = torch.zeros(self._starts[-1], device=device)
        self._slots = {slot: torch.zeros_like(self._values) for slot in SLOTS[config.name]}
        self._gradient = torch.zeros_like(self._values)
        self._grads = self._views(self._gradient)
        for parameter, view in zip(parameters.values(), self._views(self._values), strict=True):
            parameter.data = view.copy_(parameter.detach())

    @property
    def parameters(self) -> list[Tensor]:
        return list(self._parameters.values())

    def state(self) -> State:
        return {
            f"{name}:{slot}": state_tensor(view)
            for slot, values in self._slots.items()
            for name, view in zip(self._parameters, self._views(values), strict=True)
        }

    def receive(self, grads: Sequence[Tensor]) -> list[Tensor]:
        """Takes each parameter's gradient. Returns them as it keeps them, to be summed in place."""
        if grads:
            torch._foreach_copy_(self._grads, list(grads))
        return self._grads

    def step(self, pace: Pace) -> None:
        descend(self._values, self._gradient, self._slots, self._config, pace)

    def _views(self, flat: Tensor) -> list[Tensor]:
        places = zip(self._starts, self._parameters.values(), strict=False)
        return [flat[start : start + p.numel()].view_as(p) for start, p in places]
