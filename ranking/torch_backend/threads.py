"""Numba's kernels run on the OpenMP threads that Torch already has."""

from typing import Any

import torch

from ranking.core.kernels.jit import Kernel, set_kernel_threads


def kernel_threads() -> int:
    """Gives the kernels as many threads as Torch uses."""
    threads = torch.get_num_threads()
    set_kernel_threads(threads)
    if torch.get_num_threads() != threads:  # Numba resets the pool that they share
        torch.set_num_threads(threads)
    return threads


def run_kernel(kernel: Kernel, *arguments: Any) -> Any:
    """Tensors, which must be contiguous, go as arrays on the same memory."""
    kernel_threads()
    return kernel(*(a.detach().numpy() if isinstance(a, torch.Tensor) else a for a in arguments))


def runs_on_cpu(values: torch.Tensor) -> bool:
    """And not under the compiler, which cannot look into a kernel."""
    return values.is_cpu and not torch.compiler.is_compiling()


def suits_kernels(values: torch.Tensor) -> bool:
    return runs_on_cpu(values) and values.dtype == torch.float32
