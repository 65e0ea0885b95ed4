import time
from dataclasses import dataclass, replace
from pathlib import Path

from ranking.data.loading.ray_feed import RayFeed
from ranking.data.rows import Grain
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
    monkeypatch.setattr(
        StreamingExecutor, "_scheduling_loop_step", lambda *args: turns.append(1) or turn(*args)
    )
    shape = {"features.num_dense": 0, "features.num_sparse": 1, "features.multi_hot_sizes": 1}
    job = job_of({"data.max_rows": 10**8, "data.shuffle": False, **shape})
    source = NotingReads(job.train.source, tmp_path, 10**8)
    job = replace(job, train=replace(job.train, source=source))
    batches = job.train_feed(Worker(make_feed=RayFeed), 0).batches()
    assert next(batches)["dense"].shape == (8192, 0)

    turns.clear()
    began, counts = time.monotonic(), [-1]
    while counts[-1] != (count := len(list(tmp_path.iterdir()))) and len(counts) < 6:
        counts.append(count)
        time.sleep(2)
    allowed = 30 + 25 * (time.monotonic() - began)  # a slow machine only takes fewer
    batches.close()
    assert sum(int(file.read_text() or 0) for file in tmp_path.iterdir()) <= 12 * 131_072
    assert 0 < len(turns) < allowed
