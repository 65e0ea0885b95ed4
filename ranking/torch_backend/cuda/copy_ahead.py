"""Brings each batch to the GPU while the step before it runs."""

from collections.abc import Iterable, Iterator

import torch

from ranking.core.system.threads import read_ahead
from ranking.torch_backend.cuda.graph import Tensors

_PINNED_AHEAD = 3


def copied_ahead(batches: Iterable[Tensors], device: torch.device) -> Iterator[Tensors]:
    """The host runs ahead of the GPU, so a copy on a stream of its own overlaps earlier steps."""

    def pinned(batch: Tensors) -> Tensors:
        with torch.cuda.device(device):  # a new thread would use the first GPU
            return {name: values.pin_memory() for name, values in batch.items()}

    copying = torch.cuda.Stream(device)
    for batch in read_ahead(map(pinned, batches), _PINNED_AHEAD):
        with torch.cuda.stream(copying):
            copies = {name: values.to(device, non_blocking=True) for name, values in batch.items()}
        computing = torch.cuda.current_stream(device)
        computing.wait_stream(copying)
        for values in copies.values():
            values.record_stream(computing)  # or its memory could be reused while a step reads it
        yield copies
