import time
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from ranking.data.loading.ray_feed import RayFeed
from ranking.data.rows import Grain
from ranking.ray_runtime import pacing
from ranking.training.job import Worker
from tests.support.runs import job_of


@dataclass
class NotingReads:
    source: object
    folder: Path
    rows: int
    grain = Grain()

    def read(self, start, stop):
        (self.folder / str(start)).write_text(str(stop - start))
        return self.source.read(start, stop)


def test_for_a_busy_consumer_reading_stays_a_few_blocks_ahead_and_the_scheduler_rests(
    ray_cluster, tmp_path, monkeypatch
):
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    turns, turn = [], StreamingExecutor._scheduling_loop_step

    def noting_cpus(executor, topology):
        goes_on = turn(executor, topology)
        turns.append(executor._resource_manager._global_limits.cpu)
        return goes_on

    monkeypatch.setattr(StreamingExecutor, "_scheduling_loop_step", noting_cpus)
    monkeypatch.setattr(pacing, "_ANSWER_SECONDS", 30)
    shape = {"features.num_dense": 0, "features.num_sparse": 1, "features.multi_hot_sizes": 1}
    job = job_of({"data.max_rows": 10**8, "data.shuffle": False, **shape})
    source = NotingReads(job.train.source, tmp_path, 10**8)
    job = replace(job, train=replace(job.train, source=source))
    batches = job.train_feed(Worker(make_feed=RayFeed), 0).batches()
    assert next(batches)["dense"].shape == (8192, 0)
    assert turns[0] > 0  # so it reads ahead from the start

    turns.clear()
    began, counts = time.monotonic(), [-1]
    while counts[-1] != (count := len(list(tmp_path.iterdir()))) and len(counts) < 6:
        counts.append(count)
        time.sleep(2)
    allowed = 30 + 25 * (time.monotonic() - began)  # a slow machine only takes fewer
    batches.close()
    assert sum(int(file.read_text() or 0) for file in tmp_path.iterdir()) <= 12 * 131_072
    assert 0 < len(turns) < allowed


def test_the_scheduler_pauses_when_it_spins_but_not_as_a_long_task_ends(monkeypatch):
    clock, pauses = [0.0], []

    def wait(tasks, timeout, **options):
        """The task ends after a second."""
        clock[0] = min(clock[0] + timeout, max(clock[0], 1.03))
        return (tasks, []) if clock[0] >= 1.03 else ([], tasks)

    monkeypatch.setattr(pacing, "ray", SimpleNamespace(wait=wait))
    monkeypatch.setattr(pacing, "_scheduler", pacing._Scheduler())
    monkeypatch.setattr(
        pacing, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=pauses.append)
    )
    policy = pacing._PauseWhenIdle(None, {}, None)

    def turn():
        policy.max_task_output_bytes_to_read(SimpleNamespace(output_dependencies=[]))
        clock[0] += 0.002
        return pacing._RayForScheduler().wait(["task"], timeout=0.1)[0]

    while not turn():
        pass
    for _ in range(3):  # in which Ray takes the block, its metadata, and the end of the task
        turn()
    assert not pauses
    clock[0] += 0.4
    turn()
    assert pauses == [pytest.approx(0.1, abs=0.01)]
