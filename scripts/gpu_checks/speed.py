"""The benchmark's `gpu_step` in this process, and a profile of our step."""

import gc
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.case import Setting
from benchmarks.cases.gpu_step import TOLERANCE, mlperf_work
from benchmarks.compare import difference
from benchmarks.steps.our_torch import Ours
from benchmarks.steps.stock_torch import Stock
from benchmarks.steps.workload import Trainer, Workload

_MUST, _AIM = 1_000_000, 2_000_000  # rows a second, on one H100
_ROUNDS, _PROFILED_STEPS, _PROFILE_LINES = 3, 5, 40


def check(device: torch.device, found: dict[str, Any]) -> None:
    is_gpu = device.type == "cuda"
    work = mlperf_work(Setting(quick=not is_gpu, folder=Path()), use_gpu=is_gpu)
    rates = found["rows_per_second"] = {}
    if is_gpu:
        torch.cuda.reset_peak_memory_stats()  # or the peak might be an earlier check's
    ours = Ours(work, warn=found["failures"].append)
    values, rates["ours"] = _values(ours, work), _rate(ours, work)
    found["profile"] = _profile(ours, _PROFILED_STEPS if is_gpu else 1, is_gpu)
    if is_gpu:
        found["peak_gib"] = round(torch.cuda.max_memory_allocated() / 2**30, 1)
    del ours
    torch.compiler.reset()  # which holds on to the model
    gc.collect()

    stock = Stock(work)
    if cause := difference(_values(stock, work), values, TOLERANCE):
        found["failures"].append(f"ours disagrees with stock Torch: {cause}")
    rates["stock Torch"] = _rate(stock, work)
    verdict = (
        "aim met" if rates["ours"] >= _AIM else "must met" if rates["ours"] >= _MUST else "SHORT"
    )
    found |= {"must": _MUST, "aim": _AIM, "verdict": verdict if is_gpu else "toy size"}
    found["summary"] = (
        f"{rates['ours']:,.0f} rows a second ({found['verdict']}), "
        f"beside stock Torch's {rates['stock Torch']:,.0f}."
    )


def _values(trainer: Trainer, work: Workload) -> dict[str, np.ndarray]:
    losses = trainer.train(range(work.checked_steps))
    return {"losses": np.array(losses), "logits": trainer.logits(len(work.batches) - 1)}


def _rate(trainer: Trainer, work: Workload) -> float:
    numbers, seconds = [n % len(work.batches) for n in range(work.timed_steps)], []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        trainer.train(numbers)
        seconds.append(time.perf_counter() - start)
    return len(numbers) * len(work.batches[0]["label"]) / statistics.median(seconds)


def _profile(trainer: Trainer, steps: int, is_gpu: bool) -> list[dict[str, Any]]:
    """The GPU's kernels, or the CPU's operations, that take longest in a step."""
    with torch.profiler.profile() as profiler:
        trainer.train(range(steps))
    lines = [
        {
            "name": event.key[:200],
            "calls": event.count / steps,
            "microseconds": round(
                (event.self_device_time_total if is_gpu else event.self_cpu_time_total) / steps, 1
            ),
        }
        for event in profiler.key_averages()
        if (event.device_type == torch.autograd.DeviceType.CUDA) == is_gpu
    ]
    return sorted(lines, key=lambda line: -line["microseconds"])[:_PROFILE_LINES]
