"""A whole step as CUDA graphs, so that the host launches a few things and not hundreds.

No collective is captured: the step is cut into a graph before each and one after. So a capture
involves no other worker, and one that fails leaves none of them waiting.
"""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from contextvars import ContextVar

import torch
from torch import Tensor

from ranking.torch_backend.fall_back import Warn, cause_of

Tensors = Mapping[str, Tensor]
Action = Callable[[], object]

_EAGER_STEPS = 2  # they compile the kernels, and make whatever is made on first use

_cut: ContextVar[Callable[[Action], None] | None] = ContextVar("cut", default=None)


def outside_graph(action: Action) -> None:
    """Does it now. During a capture, leaves it for each replay to do at this point."""
    cut = _cut.get()
    if cut:
        cut(action)
    else:
        action()


class GraphedStep:
    """`step` must read all that changes from its batch, or from tensors that stay in place."""

    def __init__(self, step: Callable[[Tensors], Tensor], warn: Warn) -> None:
        self._step, self._warn = step, warn
        self._calls = 0
        self._stream = torch.cuda.Stream()
        self._actions: list[Action] = []
        self._inputs: dict[str, Tensor] = {}

    def __call__(self, batch: Tensors) -> Tensor:
        self._calls += 1
        if self._calls <= _EAGER_STEPS:
            return self._warm_up(batch)
        if self._calls == _EAGER_STEPS + 1:
            self._try_to_capture(batch)
        if not self._actions or _shapes(batch) != _shapes(self._inputs):
            return self._step(batch)
        for name, values in self._inputs.items():
            values.copy_(batch[name])
        for action in self._actions:
            action()
        return self._loss.clone()  # the next replay overwrites it before it is read

    def _warm_up(self, batch: Tensors) -> Tensor:
        """On the stream that will be captured, as cuBLAS keeps a workspace for each."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._step(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss

    def _try_to_capture(self, batch: Tensors) -> None:
        self._inputs = {name: values.clone() for name, values in batch.items()}
        stream = torch.cuda.current_stream()
        try:
            self._actions = self._captured()
        except RuntimeError as error:
            torch.cuda.set_stream(stream)  # a capture that fails does not put it back
            self._warn(
                f"the step cannot be captured as a CUDA graph ({cause_of(error)}). "
                "Going on without; trainer.cuda_graph=false spares the attempt."
            )

    def _captured(self) -> list[Action]:
        """It records the step, and runs none of it."""
        actions: list[Action] = []
        pool, capturing = torch.cuda.graph_pool_handle(), ExitStack()

        def begin() -> None:
            graph = torch.cuda.CUDAGraph()
            capturing.enter_context(
                torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local")
            )
            actions.append(graph.replay)

        def cut(action: Action) -> None:
            capturing.close()
            actions.append(action)
            begin()

        token = _cut.set(cut)
        try:
            with warnings.catch_warnings(), capturing:
                warnings.filterwarnings("ignore", "The CUDA Graph is empty")  # between two waits
                begin()
                self._loss = self._step(self._inputs)
        finally:
            _cut.reset(token)
        return actions


def _shapes(batch: Tensors) -> dict[str, torch.Size]:
    return {name: values.shape for name, values in batch.items()}
