"""The Torch training loop."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path

import torch

from ranking.core.config.settings import Config
from ranking.core.errors import ConfigError
from ranking.core.features import Features
from ranking.core.system.machine import keep_freed_memory
from ranking.torch_backend.cuda.copy_ahead import copied_ahead
from ranking.torch_backend.cuda.graph import Tensors
from ranking.torch_backend.fall_back import Warn
from ranking.torch_backend.learner import TorchLearner
from ranking.training.events import Message, Reporter
from ranking.training.job import Job, Worker
from ranking.training.supervisor import Supervisor


def start_learner(
    config: Config, features: Features, worker: Worker, warn: Warn = warnings.warn
) -> TorchLearner:
    """With this worker's threads, on its device."""
    if worker.threads:
        torch.set_num_threads(worker.threads)
    return TorchLearner(config, features, _device(config.cluster.use_gpu), worker.count, warn)


@torch.random.fork_rng(devices=[])  # each step seeds the generator, which is the caller's too
def train(job: Job, worker: Worker, reporter: Reporter) -> None:
    def warn(text: str) -> None:
        reporter.report(Message("warning", text))

    keep_freed_memory()
    learner = start_learner(job.config, job.features, worker, warn)
    with Supervisor(job, worker, learner, reporter, _trace) as supervisor:
        learner.steps_done = supervisor.step
        batches = _batches(job, worker, supervisor.step, learner.device)
        while not supervisor.is_over:
            waiting_since = time.perf_counter()
            batch = next(batches)
            waited = time.perf_counter() - waiting_since
            loss = learner.step(batch, job.rows_in(supervisor.step), supervisor.rates())
            supervisor.after_step(loss, waited)
        del batches  # which stops any reading ahead
        supervisor.finish()


def _batches(job: Job, worker: Worker, first_step: int, device: torch.device) -> Iterator[Tensors]:
    batches: Iterator[Tensors] = job.train_feed(worker, first_step).torch_batches()
    if device.type == "cuda":
        batches = copied_ahead(batches, device)
    yield from repeat(*batches) if job.config.trainer.cached_batch else batches


@contextmanager
def _trace(folder: Path) -> Iterator[None]:
    with torch.profiler.profile() as profiler:
        yield
    profiler.export_chrome_trace(str(folder / "trace.json"))


def _device(use_gpu: bool) -> torch.device:
    if not use_gpu:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ConfigError(
            f"cluster.use_gpu=true, but torch {torch.__version__} finds no GPU. "
            "Install a CUDA build of it, or set cluster.use_gpu=false."
        )
    return torch.device("cuda", torch.cuda.current_device())
