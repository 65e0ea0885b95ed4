"""Linear layers through oneDNN. Torch's default, MKL, leaves AMD's AVX-512 units half idle."""

import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ranking.torch_backend.threads import runs_on_cpu

_LEAST_PRODUCTS = 1 << 23  # below that, oneDNN's set-up costs more than it gains
_LEAST_WIDTH = 32


def is_faster(x: Tensor, weight: Tensor) -> bool:
    """It depends on nothing that is timed, so that a machine always rounds the same way."""
    return (
        runs_on_cpu(x)
        and x.dim() >= 2
        and x.numel() * len(weight) >= _LEAST_PRODUCTS
        and not torch.is_autocast_enabled("cpu")
        and _is_amd_with_avx512()
    )


@functools.cache
def _is_amd_with_avx512() -> bool:
    info = Path("/proc/cpuinfo")
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and info.exists()
        and "AuthenticAMD" in info.read_text()
    )


class OneDnnLinear(torch.autograd.Function):
    """x Wᵀ + b, and perhaps a ReLU in the same pass."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        y = _product(x, weight, bias, relu)
        context.save_for_backward(x, weight, y if relu else None)
        return y

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y = context.saved_tensors
        grad = grads[0] if y is None else torch.ops.aten.threshold_backward(grads[0], y, 0)
        needs_x, _, needs_bias, _ = context.needs_input_grad
        return (
            _product(grad, weight.T) if needs_x else None,
            _weight_gradient(grad, x),
            grad.sum(dim=0) if needs_bias else None,
            None,
        )


def _weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    outputs, inputs = grad.shape[1], x.shape[1]
    if min(outputs, inputs) < _LEAST_WIDTH:
        return grad.T @ x
    # The first factor is copied to be transposed, so that is the narrower one.
    return _product(grad.T, x.T) if outputs <= inputs else _product(x.T, grad.T).T


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    after = "relu" if relu else "none"
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, after, [], "")
    return result
