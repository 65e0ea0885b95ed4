"""Batch norm over the whole global batch, without its padding."""

from typing import Any

import torch
from torch import Tensor, nn

from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.state import NORM_EPSILON, NORM_MOMENTUM
from ranking.core.kernels import dense
from ranking.torch_backend.collectives import SumWithGradient
from ranking.torch_backend.layers.dropout import dropout, mask_key
from ranking.torch_backend.threads import run_kernel, suits_kernels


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

    def activated(self, x: Tensor, rate: float) -> Tensor:
        """dropout(ReLU(self(x))). The backward pass may overwrite x."""
        if self.training and suits_kernels(x):
            y: Tensor = _FusedActivation.apply(x.contiguous(), self.scale, self.bias, self, rate)
            return y
        return dropout(torch.relu_(self(x)), rate, self.training)

    def summed(self, values: Tensor) -> Tensor:
        return SumWithGradient.apply(values) if self.is_distributed else values

    @torch.no_grad()
    def remember(self, mean: Tensor, variance: Tensor, count: Tensor) -> None:
        share = torch.where(count > 1, NORM_MOMENTUM, 0.0)
        self.running_mean.lerp_(mean, share)
        self.running_variance.lerp_(variance * count / (count - 1).clamp(min=1), share)

    def _moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        assert self.counted is not None
        totals = self.summed(torch.cat([self.counted @ x, self.counted.sum()[None]]))
        count = totals[-1].detach()
        mean = totals[:-1] / count.clamp(min=1)
        variance = self.summed(self.counted @ (x - mean).square()) / count.clamp(min=1)
        self.remember(mean, variance, count)
        return mean, variance


class _FusedActivation(torch.autograd.Function):
    """`activated` in the compiled CPU kernels: two passes in each direction."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, scale: Tensor, bias: Tensor, norm: BatchNorm, rate: float
    ) -> Tensor:
        counted = norm.counted
        assert counted is not None
        own = torch.from_numpy(run_kernel(dense.moments, x, counted))
        totals = norm.summed(torch.cat([own.flatten(), counted.sum()[None]]))
        count = totals[-1].float()
        mean, squares = totals[:-1].view_as(own) / count.clamp(min=1)
        mean, variance = mean.float(), (squares - mean.square()).clamp(min=0).float()
        norm.remember(mean, variance, count)
        inverse, y = torch.rsqrt(variance + NORM_EPSILON), torch.empty_like(x)
        factor = scale * inverse
        run_kernel(dense.activate, x, factor, bias - mean * factor, rate, mask_key(rate), y)
        context.save_for_backward(x, y, counted, count, mean, inverse, factor)
        context.norm, context.gain = norm, 1 / (1 - rate)
        return y

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, y, counted, count, mean, inverse, factor = context.saved_tensors
        grad = grads[0].contiguous()
        own = torch.from_numpy(run_kernel(dense.activation_sums, grad, x, y, mean))
        own = own.float() * context.gain
        offset, slope = context.norm.summed(own) * factor / count.clamp(min=1)
        terms = torch.stack([factor * context.gain, offset, slope * inverse.square(), mean])
        # Writing over x takes a third of the time of writing to memory that is not in the cache.
        run_kernel(dense.activation_gradient, grad, x, y, counted, terms)
        torch.autograd.graph.increment_version(x)  # so whatever still needs x raises
        return x.detach(), own[1] * inverse, own[0], None, None
