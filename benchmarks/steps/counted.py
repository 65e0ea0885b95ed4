"""Counts what one worker's step would ask of a GPU, on fake tensors and a fake process group.

A program: settings as JSON in, counts as JSON out. It counts whichever `ranking` it can import,
so that an earlier commit is counted in the same way.
"""

import json
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor
from torch._inductor import compile_fx, scheduler
from torch._inductor.graph import GraphLowering
from torch._subclasses import FakeTensorMode
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime.jit import KernelInterface

from ranking.core.config.checks import checked_config
from ranking.core.features import Features
from ranking.core.schedule import Rates
from ranking.torch_backend import learner as learners
from ranking.torch_backend.embeddings import fused_cuda, sharding
from ranking.training.memory import TableBudget

_PRODUCTS = {"mm", "addmm", "bmm", "mv", "addmv"}
_FREE = {"empty", "empty_like", "new_empty", "empty_strided", "_unsafe_view", "device", "detach"}
_OVERWRITING = {"copy_", "_foreach_copy_", "fill_", "zero_", "new_zeros", "new_full", "ones_like"}
_WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def _bytes(*values: Any) -> int:
    """Of the tensors among them. A value that is broadcast counts once."""
    return sum(
        math.prod(n for n, stride in zip(t.shape, t.stride(), strict=True) if stride) * t.itemsize
        for t in tree_leaves(values)
        if isinstance(t, Tensor)
    )


def _traffic(name: str, arguments: Any, result: Any) -> int:
    """Each input is read once and each output written once, but only the rows that are indexed."""
    if name in _OVERWRITING:
        return _bytes(arguments[1:], arguments[0] if result is None else result)
    if name == "index_select":
        return _bytes(arguments[1:], result, result)
    if name in ("index_copy_", "index_add_"):
        return _bytes(arguments[1:], [arguments[3]] * (2 if name == "index_add_" else 1))
    return _bytes(arguments, result)


def _is_within_the_engine() -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_filename != fused_cuda.__file__:
        frame = frame.f_back
    return bool(frame)


class Ledger(TorchDispatchMode):
    """Notes the operations of plain Torch, the compiler's kernels, Triton's and the collectives."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()
        self._is_in_compiled_code = False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(
        self, operation: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        result, name = operation(*arguments, **options or {}), operation.overloadpacket.__name__
        if operation.is_view or name in _FREE:
            return result
        self.counts["waits for the device"] += bool(_WAITING & set(operation.tags))
        if name in _PRODUCTS:
            inner = arguments[-2].shape[-1]
            self._launch("products", FLOPs=2 * result.numel() * inner)
            if name == "addmm" and arguments[0].dim() == 2:  # cuBLAS adds to a copy of it
                self._launch("elementwise", bytes=_bytes(arguments[0], result))
        elif _is_within_the_engine():
            self._launch("table kernels")
        elif not self._is_in_compiled_code:
            self._launch("elementwise", bytes=_traffic(name, arguments, result))
        return result

    def _launch(self, kind: str, **amounts: int) -> None:
        self.counts.update({"launches": 1, f"{kind}: operations": 1})
        self.counts.update({f"{kind}: {unit}": amount for unit, amount in amounts.items()})

    def triton_kernel(self, *arguments: Any, **options: Any) -> None:
        self._launch("table kernels")

    def all_reduce(self, values: Tensor, async_op: bool = False) -> Any:
        """Round a ring."""
        workers = dist.get_world_size()
        return self._collective(2 * values.numel() * (workers - 1) // workers * values.itemsize)

    def all_to_all(
        self, _: Tensor, sent: Tensor, __: Any, rows: list[int], async_op: bool = False
    ) -> Any:
        return self._collective((sum(rows) - rows[dist.get_rank()]) * _bytes(sent) // len(sent))

    def _collective(self, size: int) -> Any:
        """It is overlapped if other work is launched between its start and the wait for it."""
        self._launch("collectives", bytes=size)

        def others() -> int:
            return self.counts["launches"] - self.counts["collectives: operations"]

        def wait() -> None:
            self.counts["collectives: overlapped"] += others() > before

        before = others()
        return SimpleNamespace(wait=wait)

    def compile(self, graph: torch.fx.GraphModule, inputs: Any, **options: Any) -> Any:
        """Inductor's own passes, as far as its fused kernels. Calls then note those."""
        sizes = _fused_kernels(graph, inputs, **options)

        def run(arguments: list[Any]) -> Any:
            for size in sizes:
                self._launch("elementwise", bytes=size)
            with mock.patch.object(self, "_is_in_compiled_code", True):
                return graph(*arguments)  # for the results' shapes, and the products

        run._boxed_call = True  # type: ignore[attr-defined]
        return run


def _fused_kernels(graph: torch.fx.GraphModule, inputs: Any, **options: Any) -> list[int]:
    """The bytes that each moves, as Inductor schedules them for Triton, without the products."""
    sizes: list[int] = []

    def note(lowered: GraphLowering) -> None:
        lowered.init_wrapper_code()
        lowered._update_scheduler()
        for node in lowered.scheduler.nodes:
            name = getattr(node.node, "python_kernel_name", None) or ""
            is_product = name.rpartition(".")[2] in _PRODUCTS
            if not (is_product or isinstance(node, scheduler.NopKernelSchedulerNode)):
                sizes.append(_kernel_bytes(lowered, node))
        raise InterruptedError  # before code is made, which takes a GPU

    with mock.patch.object(GraphLowering, "compile_to_module", note):
        try:
            compile_fx.compile_fx_inner(graph, inputs, **options)
        except Exception:
            if not sizes:
                raise
    return sizes


def _kernel_bytes(lowered: GraphLowering, node: Any) -> int:
    """What it reads, and what it writes for others. A buffer counts at most once each way."""
    inside = {node, *node.get_nodes()}

    def is_kept(name: str) -> bool:
        users = lowered.scheduler.name_to_buf[name].users
        return any(user.node not in inside for user in users)

    written = [access for access in node.read_writes.writes if is_kept(access.name)]
    total = 0
    for accesses in (node.read_writes.reads, written):
        by_buffer = defaultdict(list)
        for access in accesses:
            by_buffer[access.name].append(access.numbytes_hint())
        for name, sizes in by_buffer.items():
            total += min(
                sum(sizes), int(lowered.get_numel(name)) * lowered.get_dtype(name).itemsize
            )
    return total


@contextmanager
def _as_on_a_gpu(ledger: Ledger, shares: list[int]) -> Iterator[None]:
    """The tensors claim to be on a CPU, since a Torch without CUDA differentiates no others."""

    def backend(graph: torch.fx.GraphModule, inputs: Any, options: Any) -> Any:
        for_triton = options | {"cpu_backend": "triton", "fx_graph_cache": False}
        return compile_fx.compile_fx(graph, inputs, ledger.compile, for_triton)

    replaced: list[tuple[Any, str, Any]] = [
        (learners, "choose_engine", lambda *_: fused_cuda.TritonEngine),
        (KernelInterface, "__getitem__", lambda *_: ledger.triton_kernel),
        (torch.nn.Module, "to", lambda module, device: module),  # which fails on fake tensors
        (torch, "compile", partial(torch.compile, backend=backend)),
        (dist, "all_reduce", ledger.all_reduce),
        (dist, "all_to_all_single", ledger.all_to_all),
        (sharding, "concatenate_across_workers", lambda _: SimpleNamespace(tolist=lambda: shares)),
        (sys.modules["ranking.torch_backend.optimizers"], "suits_kernels", lambda _: False),
    ]
    with ExitStack() as stack:
        for owner, name, value in replaced:
            stack.enter_context(mock.patch.object(owner, name, value))
        stack.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
        stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        yield


def count(settings: dict[str, Any], features: Features) -> dict[str, int]:
    """The second step of the worker that sends most."""
    run = checked_config(settings)
    workers, batch_size = run.cluster.num_workers, int(run.trainer.global_batch_size)
    rows, ledger = batch_size // workers, Ledger()
    sent = TableBudget(run, features).bytes_sent([rows] * workers, 0)
    dist.init_process_group(
        "fake", store=FakeStore(), rank=sent.index(max(sent)), world_size=workers
    )
    with _as_on_a_gpu(ledger, [rows] * workers):
        learner = learners.TorchLearner(run, features, torch.device("cpu"), workers)
        if hasattr(learner.model, "compile"):
            learner.model.compile(print, with_network=True)
            for check in (learner.model._compiled_gradients, learner.model._compiled_update):
                vars(check)["_is_right_everywhere"] = lambda *_: True  # fake tensors have no values
        batch = {
            "label": torch.empty(rows),
            "weight": torch.empty(rows),
            "dense": torch.empty(rows, features.num_dense),
            "ids": torch.empty(rows, sum(features.bag_sizes or ()), dtype=torch.int32),
        }
        learner.step(batch, batch_size, Rates(1, 1))
        ledger.counts.clear()
        with ledger:
            learner.step(batch, batch_size, Rates(1, 1))
    return {"collectives: overlapped": 0, **ledger.counts}


if __name__ == "__main__":
    given = json.load(sys.stdin)
    num_dense, vocab_sizes, bag_sizes = given["features"]
    counts = count(given["settings"], Features(num_dense, tuple(vocab_sizes), tuple(bag_sizes)))
    print(json.dumps(counts, sort_keys=True))
