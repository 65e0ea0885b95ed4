"""Whole runs in this process: the product's own loop, evaluation and checkpoints."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.cases.gpu_step import WithoutYaml
from benchmarks.steps.workload import config_of
from ranking.cluster.worker import run_worker
from ranking.core.config.settings import ClusterConfig, Config, DataConfig, FeaturesConfig
from ranking.core.errors import StoppedError
from ranking.core.system.storage import Location
from ranking.data.splits.splits import open_splits
from ranking.training.events import Event, Finished, Message, Started, Trained
from ranking.training.job import Worker, plan_job

_LEAST_AUC = 0.6
_COMPARED_STEPS = 10  # later, roundings have grown. The graph is replayed from the third
_TOLERANCES = {"fp32": 1e-3, "bf16": 3e-2}


@dataclass
class _Events:
    """Stands in for the driver."""

    stop_at: int | None = None
    seen: list[Event] = field(default_factory=list)

    def report(self, event: Event) -> None:
        self.seen.append(event)

    def stop_requested(self) -> bool:
        return self.stop_at is not None and len(self.losses) >= self.stop_at

    def of(self, kind: type) -> list[Any]:
        return [event for event in self.seen if isinstance(event, kind)]

    @property
    def losses(self) -> list[float]:
        return [event.loss for event in self.of(Trained)]


def check(device: torch.device, found: dict[str, Any]) -> None:
    is_gpu = device.type == "cuda"
    steps = 400 if is_gpu else 60
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        expected = _run(_config("fp32", steps, False, "reference"), folder / "reference", _Events())
        for precision, tolerance in _TOLERANCES.items():
            config = _config(precision, steps, is_gpu, "fused")
            whole = _run(config, folder / precision, _Events())
            parts = _Events(stop_at=steps // 2), _Events()
            for part in parts:
                _run(config, folder / f"{precision}-resumed", part)
            facts = found[precision] = _facts(whole, *parts, expected)
            findings = {
                "its losses are not those on the CPU": facts["off_the_cpu"] <= tolerance,
                "it has not learned": facts["auc"] > _LEAST_AUC,
                "it did not resume from its checkpoint": 0 < facts["resumed_at"] < steps,
                "a resumed run is not the unbroken one": facts["resumed_exactly"],
            }
            failures = [text for text, is_well in findings.items() if not is_well]
            warnings = [
                m.text for run in (whole, *parts) for m in run.of(Message) if m.kind == "warning"
            ]
            found["failures"] += [
                f"{precision}: {t}" for t in (*failures, *dict.fromkeys(warnings))
            ]
    found["summary"] = (
        f"AUC {found['fp32']['auc']:.4f} in fp32, {found['bf16']['auc']:.4f} in bf16."
    )


def _facts(whole: _Events, first: _Events, second: _Events, on_cpu: _Events) -> dict[str, Any]:
    metrics, resumed_metrics = (run.of(Finished)[0].eval for run in (whole, second))
    off = np.subtract(whole.losses, on_cpu.losses)[:_COMPARED_STEPS]
    return {
        "auc": metrics["auc"],
        "auc_on_the_cpu": on_cpu.of(Finished)[0].eval["auc"],
        "off_the_cpu": float(np.abs(off).max()),
        "resumed_at": second.of(Started)[0].step,
        "resumed_auc": resumed_metrics["auc"],
        "resumed_exactly": first.losses + second.losses == whole.losses
        and resumed_metrics == metrics,
    }


def _config(precision: str, steps: int, use_gpu: bool, kernels: Any) -> Config:
    config, rows = config_of(WithoutYaml(), "adagrad", precision, rate=0.02), 256
    trainer = replace(
        config.trainer,
        global_batch_size=rows,
        max_steps=steps,
        log_every=1,
        eval_every=steps // 3,
        embedding_kernels=kernels,
    )
    return replace(
        config,
        data=DataConfig(max_rows=rows * steps),
        features=FeaturesConfig(num_sparse=8, vocab_sizes=500),
        trainer=trainer,
        cluster=ClusterConfig(num_workers=0, use_gpu=use_gpu),
    )


def _run(config: Config, folder: Path, events: _Events) -> _Events:
    """From the folder's checkpoint, if it has one."""
    job = plan_job(config, open_splits(config), Location.of(folder))
    with suppress(StoppedError):
        run_worker(job, Worker(), events)
    return events
