import time

from ranking.data.loading.ray_feed import RayFeed
from ranking.training.job import Worker
from tests.support.runs import job_of


def test_the_scheduler_rests_while_the_consumer_is_busy(ray_cluster, monkeypatch):
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    turns, turn = [], StreamingExecutor._scheduling_loop_step
    monkeypatch.setattr(
        StreamingExecutor, "_scheduling_loop_step", lambda *args: turns.append(1) or turn(*args)
    )
    shape = {"features.num_dense": 0, "features.num_sparse": 1, "features.multi_hot_sizes": 1}
    batches = (
        job_of({"data.max_rows": 10**8, **shape}).train_feed(Worker(make_feed=RayFeed), 0).batches()
    )
    next(batches)
    turns.clear()
    began = time.monotonic()
    time.sleep(3)
    allowed = 30 + 25 * (time.monotonic() - began)  # a slow machine only takes fewer
    batches.close()
    assert 0 < len(turns) < allowed
