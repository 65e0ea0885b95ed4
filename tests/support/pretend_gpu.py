"""The GPU's step on a CPU: Triton's kernels in its interpreter, and graphs as recordings."""

from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ranking.torch_backend import learner as torch_learner
from ranking.torch_backend.cuda import kernels as triton_kernels
from ranking.torch_backend.cuda.graph import GraphedStep
from ranking.torch_backend.embeddings.fused_cuda import TritonEngine


class Recording(TorchDispatchMode):
    """A CUDA graph's rules, on the CPU: it replays the same operations on the same memory.

    So whatever Python computed, or read from a tensor, stays as it was when it was recorded.
    """

    def __init__(self, replays):
        super().__init__()
        self.calls, self.is_in_kernel, self._replays = [], False, replays

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if not self.is_in_kernel:
            waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            is_told_size = "output_size" in (options or {})
            assert is_told_size or not waits & set(operation.tags), f"{operation} waits for the GPU"
            assert operation.namespace != "c10d", "a collective is captured"
            if "empty" not in operation.__name__:  # a graph allocates nothing
                self.note(operation, arguments, options or {}, result)
        return result

    def note(self, *call):
        self.calls.append(tree_map_only(torch.Tensor, torch.Tensor.detach, call))

    def replay(self):
        self._replays.append(len(self.calls))
        for operation, arguments, options, kept in self.calls:
            results = operation(*arguments, **options)
            for old, new in zip(tree_leaves(kept), tree_leaves(results), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def leave_cpu_kernels(patch):
    """Which a GPU's tensors never suit."""
    for module in ("optimizers", "layers.batch_norm", "layers.dropout"):
        patch.setattr(f"ranking.torch_backend.{module}.suits_kernels", lambda values: False)


def take_gpu_kernels(patch):
    leave_cpu_kernels(patch)
    patch.setattr(torch_learner, "choose_engine", lambda *_: TritonEngine)


def graph_steps(learner, patch, warn, failing=None):
    """Returns a list that gets each replay's number of operations. One capture may be `failing`."""
    kernel_type, replays, graphs = type(triton_kernels.pool), [], []
    launch = kernel_type.run

    def noted_launch(kernel, *arguments, **options):
        graphs[-1].is_in_kernel = True
        launch(kernel, *arguments, **options)
        graphs[-1].note(lambda *a: launch(kernel, *a, **options), arguments, {}, None)
        graphs[-1].is_in_kernel = False

    @contextmanager
    def capture(graph, *_, **__):
        graphs.append(graph)
        if len(graphs) == failing:
            raise RuntimeError("operation not permitted when stream is capturing")
        held = [(tensor, tensor.held.start) for tensor in learner.state().values()]
        before = [tensor.read(start, tensor.held.stop).copy() for tensor, start in held]
        with mock.patch.object(kernel_type, "run", noted_launch), graph:
            yield
        for (tensor, start), values in zip(held, before, strict=True):  # a capture runs nothing
            tensor.write(start, values)

    for name in ("Stream", "current_stream", "set_stream", "graph_pool_handle"):
        patch.setattr(torch.cuda, name, mock.Mock())
    patch.setattr(torch.cuda, "stream", nullcontext)
    patch.setattr(torch.cuda, "CUDAGraph", lambda: Recording(replays))
    patch.setattr(torch.cuda, "graph", capture)
    learner._run_step = GraphedStep(learner._run_step, warn)
    return replays
