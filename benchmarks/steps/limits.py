"""What the machine can do at best, with every core."""

import time
from collections.abc import Callable


def machine_limits() -> dict[str, float]:
    import torch

    from ranking.torch_backend.layers.linear import Linear

    x, layer = torch.randn(2048, 1024), Linear(1024, 1024, bias=False).requires_grad_(False)
    source, target = torch.ones(1 << 27), torch.ones(1 << 27)
    gigaflop = 2 * x.numel() * 1024 / 1e9
    return {
        "torch.mm, GFLOPS": gigaflop / _least_seconds(lambda: x @ layer.weight),
        "our linear layer, GFLOPS": gigaflop / _least_seconds(lambda: layer(x)),
        "a copy, GB/s read and written": (
            2 * source.nbytes / 1e9 / _least_seconds(lambda: target.copy_(source))
        ),
    }


def _least_seconds(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(8):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)
