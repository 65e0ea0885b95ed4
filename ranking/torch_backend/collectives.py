"""What workers exchange."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def sum_across_workers(tensors: Sequence[Tensor]) -> None:
    """In place, in one collective."""
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    dist.all_reduce(flat)
    for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(total.view_as(tensor))


class SumWithGradient(torch.autograd.Function):
    """Across workers, within a step."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> Tensor:
        return SumWithGradient.forward(context, grads[0])


def exchange(parts: Sequence[Tensor], shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    """Sends `parts[r]` to rank r and receives a tensor of `shapes[r]` from it: one collective."""
    sizes = [math.prod(shape) for shape in shapes]
    sent, received = torch.cat([part.flatten() for part in parts]), parts[0].new_empty(sum(sizes))
    dist.all_to_all_single(received, sent, sizes, [part.numel() for part in parts])
    return [part.view(shape) for part, shape in zip(received.split(sizes), shapes, strict=True)]


def concatenate_across_workers(rows: Tensor) -> Tensor:
    """Each worker's below those of the lower ranks. Their first dimensions may differ."""
    count = dist.get_world_size()
    lengths = exchange([torch.tensor([len(rows)], device=rows.device)] * count, [(1,)] * count)
    return torch.cat(exchange([rows] * count, [(int(n), *rows.shape[1:]) for n in lengths]))
