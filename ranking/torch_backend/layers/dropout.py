"""Dropout. Torch's own draws its mask on one CPU thread, and keeps it."""

from typing import Any

import torch
from torch import Tensor

from ranking.core.kernels import dense
from ranking.torch_backend.threads import run_kernel, suits_kernels


def dropout(x: Tensor, rate: float, is_training: bool) -> Tensor:
    """x ⊙ mask / (1 - rate): [B, ...]."""
    if not (is_training and rate):
        return x
    return _FusedDropout.apply(x, rate) if suits_kernels(x) else torch.dropout(x, rate, True)


def mask_key(rate: float) -> int:
    """From Torch's generator, which each step seeds."""
    return int(torch.randint(2**62, ())) if rate else 0


class _FusedDropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, rate: float) -> Tensor:
        context.mask = rate, mask_key(rate)
        return _masked(x, *context.mask)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return _masked(grads[0], *context.mask), None


def _masked(x: Tensor, rate: float, key: int) -> Tensor:
    y = x.new_empty(x.shape)
    run_kernel(dense.dropout, x.contiguous().flatten(1), rate, key, y.flatten(1))
    return y
