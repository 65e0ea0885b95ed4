"""MLPerf's preset with a learner that only sleeps, beside the same sleeps with nothing between.

It is one of the 8 workers, for a sixteenth of the time: a sixteenth of the steps, of the evaluation
batches and of its 24 GiB of tables. A step takes as long as at full size, and has 512 rows for
each core, as the worker's 8,192 have with 16. The clock runs from the built model to the end.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np

from benchmarks.case import BenchmarkError, Case, Contender, Setting, Target, Timed, Work
from benchmarks.commands import config_from
from benchmarks.sleeping import EVAL_ROWS, EVALUATIONS, ROWS_A_STEP, WORKERS, SleepingLearner
from ranking.core.batch import Batch, split_batch
from ranking.core.features import MLPERF_BAG_SIZES, MLPERF_VOCAB_SIZES
from ranking.core.system.machine import keep_freed_memory, usable_cores
from ranking.core.system.storage import Location
from ranking.data.encoding.encoding import Encoding
from ranking.data.splits.splits import open_splits
from ranking.results.scores import Scores
from ranking.training.evaluation import evaluate
from ranking.training.events import Evaluated, Event, Finished, Saved, Started
from ranking.training.job import Job, Worker, plan_job


@dataclass(frozen=True)
class _Size:
    rows_a_step: int
    eval_every: int
    eval_rows: int
    vocab_sizes: tuple[int, ...]

    @staticmethod
    def of(setting: Setting) -> "_Size":
        shorter = 1600 if setting.quick else 16
        rows = 512 if setting.quick else min(ROWS_A_STEP, 512 * usable_cores())
        eval_rows = max(4096, EVAL_ROWS * rows // (WORKERS * ROWS_A_STEP * shorter))
        sizes = tuple(-(-size // (WORKERS * shorter)) for size in MLPERF_VOCAB_SIZES)
        return _Size(rows, 3200 // shorter, eval_rows, sizes)

    @property
    def steps(self) -> int:
        """To the target, of an epoch of 20 evaluations."""
        return EVALUATIONS * self.eval_every


@dataclass
class _Timeline:
    times: dict[type, float] = field(default_factory=dict)  # of the last event of each kind
    saved_steps: list[int] = field(default_factory=list)

    def report(self, event: Event) -> None:
        self.times[type(event)] = time.perf_counter()
        if isinstance(event, Saved):
            self.saved_steps.append(event.step)

    def stop_requested(self) -> bool:
        return False

    def seconds_to(self, kind: type) -> float:
        return self.times[kind] - self.times[Started]


def _write_day(folder: Path, rows: int, sizes: tuple[int, ...]) -> None:
    """MLPerf's one-hot files, with ids by Zipf's law. The preset makes their bags."""
    random = np.random.default_rng(rows)
    folder.mkdir()
    np.save(folder / "day_0_labels.npy", (random.random((rows, 1)) < 0.03).astype(np.int32))
    np.save(folder / "day_0_dense.npy", random.random((rows, 13), np.float32))
    ids = np.power(np.array(sizes, np.float32), random.random((rows, len(sizes)), np.float32))
    np.save(folder / "day_0_sparse.npy", ids.astype(np.int32) - 1)


def _job(size: _Size, folder: Path) -> Job:
    _write_day(folder / "train", 20 * size.eval_every * size.rows_a_step, size.vocab_sizes)
    _write_day(folder / "eval", size.eval_rows, size.vocab_sizes)
    config = config_from(
        *("experiment=mlperf_dcn_v2", "data=npy", "cluster.use_gpu=true"),
        *(f"data.{key}={folder / key}" for key in ("train", "eval", "cache_dir")),
        f"features.vocab_sizes={list(size.vocab_sizes)}",
        f"trainer.global_batch_size={size.rows_a_step}",
    )
    splits = open_splits(config).ready(config.data.cache_dir)
    return plan_job(config, splits, Location.of(folder))


def _rehearse(job: Job, worker: Worker, learner: SleepingLearner) -> _Timeline:
    import torch

    from ranking.torch_backend import loop

    timeline = _Timeline()
    with (
        tempfile.TemporaryDirectory(dir=job.run_dir.path) as run_dir,
        mock.patch.object(learner, "device", torch.device("cpu"), create=True),
        mock.patch.object(loop, "start_learner", return_value=learner),
    ):
        loop.train(replace(job, run_dir=Location.of(run_dir)), worker, timeline)
    return timeline


def _ours(uses_ray: bool, setting: Setting) -> Iterator[Work]:
    size, worker = _Size.of(setting), Worker()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=setting.folder))
        job, timelines = _job(size, Path(folder)), []
        if uses_ray:
            from ranking.data.loading.ray_feed import RayFeed, start_readers
            from ranking.ray_runtime.private_ray import private_ray

            stack.enter_context(private_ray())
            tasks = max(1, usable_cores() // 2)  # all as a worker on a GPU does
            start_readers(tasks, None, reads_eval_ahead=True)
            worker = Worker(make_feed=partial(RayFeed, tasks=tasks))
        _rehearse(job, worker, SleepingLearner(size.rows_a_step, 1))  # which loads the kernels
        learner = SleepingLearner(size.rows_a_step, size.steps, sum(size.vocab_sizes))

        def run() -> Timed:
            timelines.append(timeline := _rehearse(job, worker, learner))
            if timeline.saved_steps[-1] != size.steps:
                raise BenchmarkError(f"the run ended at step {timeline.saved_steps[-1]}.")
            return Timed(size.steps * size.rows_a_step, timeline.seconds_to(Finished))

        def figures() -> dict[str, float]:
            return {
                "seconds to the target": median(t.seconds_to(Evaluated) for t in timelines),
                "seconds with the last save": median(t.seconds_to(Finished) for t in timelines),
                "saves": median(len(t.saved_steps) for t in timelines),
            }

        yield Work(run, None, figures)


def _only_sleeping(setting: Setting) -> Iterator[Work]:
    size, seconds = _Size.of(setting), []
    learner, rows = SleepingLearner(size.rows_a_step, size.steps), max(2048, size.rows_a_step)
    batch: Batch = {"row": np.arange(rows), "label": np.zeros(rows, np.float32)}

    def run() -> Timed:
        began = time.perf_counter()
        for _ in range(size.steps):
            learner.step()
        for _ in range(EVALUATIONS * -(-size.eval_rows // rows)):
            learner.predict(batch)
        seconds.append(time.perf_counter() - began)
        return Timed(size.steps * size.rows_a_step, seconds[-1])

    yield Work(run, None, lambda: {"seconds": median(seconds)})


def _evaluation(counts: bool, setting: Setting) -> Iterator[Work]:
    """At full size, which the counting of scores in one thread needs, and with 8 to merge."""
    rows = 2 * ROWS_A_STEP if setting.quick else EVAL_ROWS // WORKERS // ROWS_A_STEP * ROWS_A_STEP
    labels = (np.random.default_rng(1).random(rows) < 0.03).astype(np.float32)
    columns: Batch = {"row": np.arange(rows), "label": labels, "weight": np.ones(rows, np.float32)}
    ids = np.zeros((64, ROWS_A_STEP, sum(MLPERF_BAG_SIZES)), np.int32) + 1  # beyond the caches
    batches = [
        batch | {"ids": ids[number % len(ids)]}
        for number, batch in enumerate(split_batch(columns, ROWS_A_STEP))
    ]
    learner = SleepingLearner(ROWS_A_STEP, 0, workers=WORKERS)
    encoding = Encoding(13, "none", True, MLPERF_VOCAB_SIZES, MLPERF_BAG_SIZES)
    keep_freed_memory()

    def run() -> int:
        if counts:
            evaluate(learner, batches, encoding, Scores.stride(EVAL_ROWS))
        else:
            for batch in batches:
                learner.predict(batch)
        return rows

    yield Work(run, None)


CASES = [
    Case(
        f"rehearsal.{name}",
        f"A sixteenth of one worker's MLPerf run with a sleeping learner, read {place}",
        (
            Contender("ours", partial(_ours, name == "ray")),
            Contender("steps and forward passes alone", _only_sleeping),
        ),
        (Target(("steps and forward passes alone",), must=0.9, aim=0.97),),
        warm_ups=0,
        max_runs=2,
    )
    for name, place in {"in_process": "in process", "ray": "by Ray Data"}.items()
] + [
    Case(
        "rehearsal.evaluation",
        "One worker's share of a whole MLPerf evaluation with a sleeping learner, from kept rows",
        (
            Contender("ours", partial(_evaluation, True)),
            Contender("forward passes alone", partial(_evaluation, False)),
        ),
        (Target(("forward passes alone",)),),
        max_runs=3,
    )
]
