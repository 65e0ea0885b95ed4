"""Batch norm over the whole global batch, without its padding."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.state import NORM_EPSILON, NORM_MOMENTUM


class BatchNorm(nn.Module):
    """(x - mean) / sqrt(variance + ε) × scale + bias, all [B, width]."""

    running_mean: Tensor
    running_variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_variance", torch.ones(width))
        self.initializers = initializers.of_batch_norm()
        self.counted: Tensor | None = None  # [B]: 1 for the rows with weight. Set for each step
        self.is_distributed = False

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_variance
        if self.training:
            with torch.autocast(x.device.type, enabled=False):
                mean, variance = self._moments(x.float())
        factor = self.scale * torch.rsqrt(variance + NORM_EPSILON)
        return torch.addcmul(self.bias - mean * factor, x, factor).to(x.dtype)

    def _moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        assert self.counted is not None
        totals = self._summed(torch.cat([self.counted @ x, self.counted.sum()[None]]))
        count = totals[-1].detach()
        mean = totals[:-1] / count.clamp(min=1)
        variance = self._summed(self.counted @ (x - mean).square()) / count.clamp(min=1)
        with torch.no_grad():
            share = torch.where(count > 1, NORM_MOMENTUM, 0.0)
            self.running_mean.lerp_(mean, share)
            self.running_variance.lerp_(variance * count / (count - 1).clamp(min=1), share)
        return mean, variance

    def _summed(self, values: Tensor) -> Tensor:
        return _SumAcrossWorkers.apply(values) if self.is_distributed else values


class _SumAcrossWorkers(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> Tensor:
        return _SumAcrossWorkers.forward(context, grads[0])
