import threading
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pytest

from ranking.training import spare_memory
from ranking.training.eval_rows import EvalRows
from ranking.training.job import Worker
from tests.support import logs
from tests.support.runs import assert_same_batches, job_of
from tests.support.tiny import TINY

ROWS = 5000  # of 80 bytes each, and 308 with their bags
SETTINGS = TINY | {
    "data.eval_rows": ROWS,
    "features.num_sparse": 3,
    "features.multi_hot_sizes": 20,
    "trainer.eval_every": 4,
}


@dataclass
class Counting:
    source: object
    reads: list = field(default_factory=list)

    def __getattr__(self, name):
        return getattr(self.source, name)

    def read(self, start, stop):
        self.reads.append(stop - start)
        return self.source.read(start, stop)


def rows_decoded_by_three_evaluations(job, free, monkeypatch):
    monkeypatch.setattr(spare_memory, "free_memory", lambda: {"host": free})
    expected = list(job.eval_feed(Worker(), job.eval).batches())
    split = replace(job.eval, source=Counting(job.eval.source))
    rows = EvalRows(job, split, Worker(), SimpleNamespace(gather=lambda rows: rows))
    rows.read_ahead()
    for _ in range(3):
        assert_same_batches(list(rows.batches()), expected)
    rows.close()
    return sum(split.source.reads)


@pytest.mark.parametrize("use_gpu", [False, True])
@pytest.mark.parametrize("expansion", ["hash", "random"])
@pytest.mark.parametrize(("free", "readings"), [(10**7, 1), (10**6, 1), (10**5, 3)])
def test_rows_are_decoded_once_where_they_fit_with_or_without_their_bags(
    monkeypatch, free, readings, expansion, use_gpu
):
    job = job_of(SETTINGS | {"features.multi_hot_expansion": expansion, "cluster.use_gpu": use_gpu})
    assert rows_decoded_by_three_evaluations(job, free, monkeypatch) == readings * ROWS


@pytest.mark.parametrize(("free", "readings"), [(10**7, 1), (10**6, 3)])
def test_a_users_function_gets_whole_bags_in_the_training_thread(monkeypatch, free, readings):
    def reverse_bags(batch):
        assert threading.current_thread() is threading.main_thread()
        return {"ids": batch["ids"][:, ::-1]}

    job = replace(job_of(SETTINGS | {"cluster.use_gpu": True}), preprocess=reverse_bags)
    assert rows_decoded_by_three_evaluations(job, free, monkeypatch) == readings * ROWS


@pytest.mark.parametrize(("free", "readings"), [(10**7, 1), (10**6, 3)])
def test_bags_of_any_length_are_kept_only_within_the_limit(tmp_path, monkeypatch, free, readings):
    records = [logs.garden_record([n % 2, 1, list(range(n % 2 * 4000))], 1) for n in range(100)]
    path = logs.write_tfrecord(tmp_path / "rows", records)
    settings = {"data.format": "tfrecord", "data.train": path, "data.eval": path}
    settings |= {"features.num_dense": 1, "features.num_sparse": 1, "trainer.eval_every": 1}
    assert rows_decoded_by_three_evaluations(job_of(settings), free, monkeypatch) == readings * 100
