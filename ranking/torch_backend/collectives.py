"""What workers exchange. What is started runs beside the work that follows, until its `Wait`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ranking.torch_backend.cuda.graph import outside_graph

Wait = Callable[[], None]  # on a GPU it is the device that waits, and not the host


def no_wait() -> None:
    """For what is done already."""


def start_sum(
    tensors: Sequence[Tensor], dtypes: Sequence[torch.dtype]
) -> tuple[list[Tensor], Wait]:
    """Each tensor's sum across workers, in its entry of `dtypes`: one collective for each type."""
    totals, waits = list(tensors), []
    for dtype in dict.fromkeys(dtypes):
        places = [at for at, own in enumerate(dtypes) if own == dtype]
        sizes = [tensors[at].numel() for at in places]
        flat = tensors[0].new_empty(sum(sizes), dtype=dtype)
        for at, part in zip(places, flat.split(sizes), strict=True):
            totals[at] = part.view_as(tensors[at])
        torch._foreach_copy_([totals[at] for at in places], [tensors[at] for at in places])
        waits.append(_started(dist.all_reduce, flat))

    def wait() -> None:
        for each in waits:
            each()

    return totals, wait


def start_exchange(
    received: Tensor, sent: Tensor, received_rows: Sequence[int], sent_rows: Sequence[int]
) -> Wait:
    """Sends the r-th run of rows to rank r, and receives the r-th from it."""
    return _started(dist.all_to_all_single, received, sent, list(received_rows), list(sent_rows))


def _started(collective: Callable[..., Any], *arguments: Any) -> Wait:
    running = []
    outside_graph(lambda: running.append(collective(*arguments, async_op=True)))
    return lambda: outside_graph(lambda: running.pop().wait())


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
    start_exchange(received, sent, sizes, [part.numel() for part in parts])()
    return [part.view(shape) for part, shape in zip(received.split(sizes), shapes, strict=True)]


def concatenate_across_workers(rows: Tensor) -> Tensor:
    """Each worker's below those of the lower ranks. Their first dimensions may differ."""
    count = dist.get_world_size()
    lengths = exchange([torch.tensor([len(rows)], device=rows.device)] * count, [(1,)] * count)
    return torch.cat(exchange([rows] * count, [(int(n), *rows.shape[1:]) for n in lengths]))


def holds_everywhere(holds: bool, device: torch.device, workers: int) -> bool:
    """For a choice that all workers must make alike. Each of them must call it."""
    if workers == 1:
        return holds
    return bool(concatenate_across_workers(torch.tensor([int(holds)], device=device)).all())
