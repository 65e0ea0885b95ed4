"""Numba's kernels run on the OpenMP threads that Torch already has."""

import torch

from ranking.core.kernels.jit import set_kernel_threads


def kernel_threads() -> int:
    """Gives the kernels as many threads as Torch uses."""
    threads = torch.get_num_threads()
    set_kernel_threads(threads)
    if torch.get_num_threads() != threads:  # Numba resets the pool that they share
        torch.set_num_threads(threads)
    return threads
