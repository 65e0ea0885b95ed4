"""Brings each batch to the GPU while the step before it runs."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from ranking.torch_backend.cuda.graph import Tensors

_PINNED_AHEAD = 3


def copied_ahead(batches: Iterable[Tensors], device: torch.device) -> Iterator[Tensors]:
    """The host runs ahead of the GPU, so a copy on a stream of its own overlaps earlier steps."""
    copying = torch.cuda.Stream(device)
    for batch in _pinned_ahead(iter(batches), device):
        with torch.cuda.stream(copying):
            copies = {name: values.to(device, non_blocking=True) for name, values in batch.items()}
        computing = torch.cuda.current_stream(device)
        computing.wait_stream(copying)
        for values in copies.values():
            values.record_stream(computing)  # or its memory could be reused while a step reads it
        yield copies


def _pinned_ahead(batches: Iterator[Tensors], device: torch.device) -> Iterator[Tensors]:
    """A thread of its own takes each batch from the feed, and copies it to pinned memory."""

    def pin_next() -> Tensors | None:
        batch = next(batches, None)
        with torch.cuda.device(device):  # a new thread would use the first GPU
            return batch and {name: values.pin_memory() for name, values in batch.items()}

    pinner = ThreadPoolExecutor(1, "pinning")
    try:
        coming = deque(pinner.submit(pin_next) for _ in range(_PINNED_AHEAD))
        while batch := coming.popleft().result():
            coming.append(pinner.submit(pin_next))
            yield batch
    finally:
        pinner.shutdown(wait=False, cancel_futures=True)  # the feed may be waiting for rows
