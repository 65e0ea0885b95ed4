"""A whole step as one CUDA graph, so that the host launches one thing and not hundreds."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

Tensors = Mapping[str, Tensor]

_EAGER_STEPS = 2  # they compile the kernels, and make whatever is made on first use


class GraphedStep:
    """`step` must read all that changes from its batch, or from tensors that stay in place."""

    def __init__(self, step: Callable[[Tensors], Tensor], warn: Callable[[str], None]) -> None:
        self._step, self._warn = step, warn
        self._calls = 0
        self._stream = torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: dict[str, Tensor] = {}

    def __call__(self, batch: Tensors) -> Tensor:
        self._calls += 1
        if self._calls <= _EAGER_STEPS:
            return self._warm_up(batch)
        if self._calls == _EAGER_STEPS + 1:
            self._capture(batch)
        if self._graph is None or _shapes(batch) != _shapes(self._inputs):
            return self._step(batch)
        for name, values in self._inputs.items():
            values.copy_(batch[name])
        self._graph.replay()
        return self._loss.clone()  # the next replay overwrites it before it is read

    def _warm_up(self, batch: Tensors) -> Tensor:
        """On the stream that will be captured, as cuBLAS keeps a workspace for each."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._step(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss

    def _capture(self, batch: Tensors) -> None:
        """It records the step, and runs none of it."""
        self._inputs = {name: values.clone() for name, values in batch.items()}
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._loss = self._step(self._inputs)
            self._graph = graph
        except RuntimeError as error:
            torch.cuda.set_stream(stream)  # a capture that fails does not put it back
            self._warn(
                f"the step cannot be captured as a CUDA graph ({str(error).splitlines()[0]}). "
                "Going on without; trainer.cuda_graph=false spares the attempt."
            )


def _shapes(batch: Tensors) -> dict[str, torch.Size]:
    return {name: values.shape for name, values in batch.items()}
