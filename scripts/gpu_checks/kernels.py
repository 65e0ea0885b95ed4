"""Triton's kernels against the reference, and against themselves."""

from functools import partial
from itertools import cycle, product
from typing import Any

import torch

from ranking.core.config.settings import EmbeddingOptimizerConfig
from ranking.torch_backend.embeddings.choice import trial
from ranking.torch_backend.embeddings.reference import ReferenceEngine

_RULES: tuple[Any, ...] = ("sgd", "adagrad", "rowwise_adagrad", "lazy_adam")
_KINDS = ((128, False, torch.bfloat16), (17, True, torch.float32), (1, False, torch.float32))
_TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 1e-2}  # a row may sum 100,000 gradients


def check(device: torch.device, found: dict[str, Any]) -> None:
    from ranking.torch_backend.embeddings.fused_cuda import TritonEngine

    is_toy = device.type == "cpu"
    # On a GPU, so many ids that each program of every kernel takes several turns.
    sizes, rows = ((2, 30), 4) if is_toy else ((2, 300, 1_000_000), 50_000)
    cases = zip(_RULES, cycle(_KINDS)) if is_toy else product(_RULES, _KINDS)
    errors = found["relative_errors"] = {}
    for rule, (width, is_mean, dtype) in cases:
        name = f"{rule}, width {width}, {'mean' if is_mean else 'sum'}, {dtype}"
        optimizer = EmbeddingOptimizerConfig(name=rule)
        run = partial(trial, width, is_mean, optimizer, device, dtype, sizes=sizes, rows=rows)
        ours, again, expected = run(TritonEngine), run(TritonEngine), run(ReferenceEngine)
        each = torch.stack([_worst_error(*pair) for pair in zip(ours, expected, strict=True)])
        errors[name] = float(each.max())
        if not errors[name] <= _TOLERANCES[dtype]:
            found["failures"].append(f"{name}: off the reference by {errors[name]:.2g}")
        if not all(map(torch.equal, ours, again)):
            found["failures"].append(f"{name}: the same inputs gave other results")
    found["summary"] = f"{len(errors)} cases, within {max(errors.values()):.1g} of the reference."


def _worst_error(ours: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Of any one vector, over its size."""
    sizes = expected.float().norm(dim=-1).clamp(min=1)
    error: torch.Tensor = ((ours.float() - expected.float()).norm(dim=-1) / sizes).max()
    return error
