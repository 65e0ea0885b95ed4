"""Torch's update formulas on whole tensors.

`torch.optim` has no row-wise Adagrad, takes seconds to import, and keeps its rate and step count
on the host, where a CUDA graph would freeze them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.state import State
from ranking.core.config.optimizers import (
    OptimizerSettings,
    corrected_rate,
    for_optimizer,
    kind_of,
)
from ranking.core.config.settings import DenseOptimizerConfig
from ranking.core.features import offsets_of
from ranking.core.kernels import dense
from ranking.torch_backend.state import state_tensor
from ranking.torch_backend.threads import run_kernel, suits_kernels

Slots = Mapping[str, Tensor]

_ALIGNMENT = 64  # values; matrix products are slower from other addresses


class StepScalars(NamedTuple):
    """On the device, where a CUDA graph can read them."""

    rate: Tensor
    step: Tensor  # float64; the first update is step 1
    clip: Tensor | None = None  # what the gradient is multiplied by, its penalty included


def apply_update(
    values: Tensor, grads: Tensor, slots: Slots, config: OptimizerSettings, scalars: StepScalars
) -> None:
    """Updates `values` and `slots` in place, and may overwrite `grads`."""
    update = for_optimizer(_UPDATES, config, "the Torch backend")
    if update is _adam and suits_kernels(values):
        return _fused_adam(values, grads, slots, config, scalars)
    if config.l2:
        grads.add_(values, alpha=config.l2)
    if scalars.clip is not None:
        grads.mul_(scalars.clip)
    if config.weight_decay:
        values.mul_(1 - scalars.rate * config.weight_decay)
    return update(values, grads, slots, config, scalars)


def squared_norm(values: Tensor, grads: Tensor, config: OptimizerSettings) -> Tensor:
    """Of the gradient with its penalty."""
    if suits_kernels(values):
        return torch.tensor(run_kernel(dense.squared_norm, *_flat(values, grads), config.l2))
    return torch.linalg.vector_norm(grads.add(values, alpha=config.l2)).square()


def _sgd(
    values: Tensor, grads: Tensor, slots: Slots, config: OptimizerSettings, scalars: StepScalars
) -> None:
    values.addcmul_(grads, scalars.rate, value=-1)


def _adagrad(
    values: Tensor, grads: Tensor, slots: Slots, config: OptimizerSettings, scalars: StepScalars
) -> None:
    scale = slots["accumulator"].addcmul_(grads, grads).sqrt()
    values.addcdiv_(grads.mul_(scalars.rate), scale.add_(float(config.epsilon)), value=-1)


def _rowwise_adagrad(
    values: Tensor, grads: Tensor, slots: Slots, config: OptimizerSettings, scalars: StepScalars
) -> None:
    scale = slots["accumulator"].add_(grads.square().mean(dim=1, keepdim=True)).sqrt()
    values.addcdiv_(grads.mul_(scalars.rate), scale.add_(float(config.epsilon)), value=-1)


def _adam(
    values: Tensor, grads: Tensor, slots: Slots, config: OptimizerSettings, scalars: StepScalars
) -> None:
    mean, variance = _moments(grads, slots, config)
    scale = variance.sqrt().div_((1 - config.beta2**scalars.step).sqrt())
    torch.mul(mean, scalars.rate / (1 - config.beta1**scalars.step), out=grads)
    values.addcdiv_(grads, scale.add_(float(config.epsilon)), value=-1)


def _lazy_adam(
    values: Tensor, grads: Tensor, slots: Slots, config: OptimizerSettings, scalars: StepScalars
) -> None:
    """Of the rows in use. Unlike Adam, it adds epsilon before the variance is corrected."""
    mean, variance = _moments(grads, slots, config)
    torch.mul(mean, corrected_rate(config, scalars.rate, scalars.step), out=grads)
    values.addcdiv_(grads, variance.sqrt().add_(float(config.epsilon)), value=-1)


def _moments(grads: Tensor, slots: Slots, config: OptimizerSettings) -> tuple[Tensor, Tensor]:
    return (
        slots["mean"].lerp_(grads, 1 - config.beta1),
        slots["variance"].mul_(config.beta2).addcmul_(grads, grads, value=1 - config.beta2),
    )


def _fused_adam(
    values: Tensor, grads: Tensor, slots: Slots, config: OptimizerSettings, scalars: StepScalars
) -> None:
    """All of `apply_update`, in one pass."""
    rate, step = float(scalars.rate), float(scalars.step)
    terms = (
        *(config.l2, 1 if scalars.clip is None else scalars.clip, 1 - rate * config.weight_decay),
        *(1 - config.beta1, 1 - config.beta2, rate / (1 - config.beta1**step)),
        *((1 - config.beta2**step) ** 0.5, config.epsilon),
    )
    tensors = _flat(values, grads, slots["mean"], slots["variance"])
    run_kernel(dense.adam, *tensors, torch.tensor([float(term) for term in terms]))


def _flat(*tensors: Tensor) -> list[Tensor]:
    return [tensor.view(-1) for tensor in tensors]


_UPDATES = {
    "sgd": _sgd,
    "adagrad": _adagrad,
    "rowwise_adagrad": _rowwise_adagrad,
    "adam": _adam,
    "lazy_adam": _lazy_adam,
}


class DenseOptimizer:
    """Moves the parameters into one tensor, so that a step is a few operations in all."""

    def __init__(
        self, parameters: Mapping[str, Tensor], config: DenseOptimizerConfig, device: torch.device
    ) -> None:
        self._parameters, self._config = parameters, config
        sizes = (-(-p.numel() // _ALIGNMENT) * _ALIGNMENT for p in parameters.values())
        self._starts = offsets_of(tuple(sizes)).tolist()
        self._values = torch.zeros(self._starts[-1], device=device)
        self._slots = {slot: torch.zeros_like(self._values) for slot in kind_of(config).slots}
        self._gradient = torch.zeros_like(self._values)
        self._grads = self._views(self._gradient)
        for parameter, view in zip(parameters.values(), self._views(self._values), strict=True):
            parameter.data = view.copy_(parameter.detach())

    @property
    def parameters(self) -> list[Tensor]:
        return list(self._parameters.values())

    def state(self) -> State:
        return {
            f"{name}:{slot}": state_tensor(view, initializers.slot(slot, self._config))
            for slot, values in self._slots.items()
            for name, view in zip(self._parameters, self._views(values), strict=True)
        }

    @property
    def changed(self) -> list[Tensor]:
        """By a step."""
        return [self._values, *self._slots.values()]

    def receive(self, grads: Sequence[Tensor]) -> None:
        """Takes each parameter's gradient."""
        if grads:
            torch._foreach_copy_(self._grads, list(grads))

    def squared_norm(self) -> Tensor:
        return squared_norm(self._values, self._gradient, self._config)

    def step(self, scalars: StepScalars, keeps_gradient: bool = False) -> None:
        gradient = self._gradient.clone() if keeps_gradient else self._gradient
        apply_update(self._values, gradient, self._slots, self._config, scalars)

    def _views(self, flat: Tensor) -> list[Tensor]:
        places = zip(self._starts, self._parameters.values(), strict=False)
        return [flat[start : start + p.numel()].view_as(p) for start, p in places]
