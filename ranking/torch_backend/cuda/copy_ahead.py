"""Brings each batch to the GPU while the step before it runs."""

from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor


def copied_ahead(
    batches: Iterable[Mapping[str, Tensor]], device: torch.device
) -> Iterator[dict[str, Tensor]]:
    """The host runs ahead of the GPU, so a copy on a stream of its own overlaps earlier steps."""
    copying = torch.cuda.Stream(device)
    for batch in batches:
        with torch.cuda.stream(copying):
            copies = {
                name: values.pin_memory().to(device, non_blocking=True)
                for name, values in batch.items()
            }
        computing = torch.cuda.current_stream(device)
        computing.wait_stream(copying)
        for values in copies.values():
            values.record_stream(computing)  # or its memory could be reused while a step reads it
        yield copies
