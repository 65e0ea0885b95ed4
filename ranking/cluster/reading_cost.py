"""What a training row costs to read, measured on the first of a job's own."""

import time
from dataclasses import dataclass, replace

from ranking.data.formats.columnar.npy_days import parts_of
from ranking.data.loading.order import Order
from ranking.data.sources import first_rows
from ranking.data.splits.splits import Splits
from ranking.training.job import Job, Worker
from ranking.training.step_memory import ids_per_row

_WARM_UP_ROWS, _SAMPLE_ROWS, _SAMPLE_IDS = 64, 65_536, 1 << 24
_SAMPLE_FILES = 8
_LEAST_ROWS = 4096  # the time of fewer is mostly that of starting to read
# What the sample leaves out, as measured on one core of a Xeon.
_RAY_SECONDS_PER_ROW = 4e-7
_MLPERF_SECONDS_PER_ID = 3e-9


@dataclass(frozen=True)
class ReadingCost:
    cpu_seconds: float | None  # None where the rows are too few to tell
    stored_bytes: float | None  # None where no whole file tells


def measure_reading(job: Job, splits: Splits) -> ReadingCost:
    return ReadingCost(_seconds_per_row(job, splits), _stored_bytes(job, splits))


def _seconds_per_row(job: Job, splits: Splits) -> float | None:
    if job.order.rows < _LEAST_ROWS:
        return None
    ids = max(1, ids_per_row(job.train, splits.train_scan))
    added = _RAY_SECONDS_PER_ROW if job.config.cluster.num_workers else 0
    if job.train.encoding.expansion == "mlperf":  # whose tables take gigabytes and minutes to make
        encoding = replace(job.train.encoding, expansion="hash")
        job = replace(job, train=replace(job.train, encoding=encoding))
        added += ids * _MLPERF_SECONDS_PER_ID
    rows = min(job.order.rows, _SAMPLE_ROWS, max(1, _SAMPLE_IDS // ids))
    _cpu_seconds(job, min(rows, _WARM_UP_ROWS))  # which loads the kernels
    return _cpu_seconds(job, rows) / rows + added


def _cpu_seconds(job: Job, rows: int) -> float:
    """Of a whole epoch over so few rows, so that nothing is read ahead and not counted."""
    batch_size = min(rows, job.order.batch_size // max(1, job.config.cluster.num_workers))
    order = Order(rows, batch_size, min(batch_size, job.order.lanes), job.order.seed)
    sample = replace(
        job,
        config=replace(job.config, trainer=replace(job.config.trainer, cached_batch=False)),
        train=replace(job.train, source=first_rows(job.train.source, rows)),
        order=order,
        total_steps=order.steps_per_epoch,
        parent=None,
    )
    began = time.process_time()
    for _ in sample.train_feed(Worker(), 0).batches():
        pass
    return time.process_time() - began


def _stored_bytes(job: Job, splits: Splits) -> float | None:
    """With those of the rows in between, which are held out or sampled away."""
    if (scan := splits.train_scan) is None:
        return 0
    is_cut = scan.statistics.rows == job.config.data.max_rows
    files = [one for one in (scan.files[:-1] if is_cut else scan.files) if one.rows][:_SAMPLE_FILES]
    if not files:
        return None
    size = sum(part.info().size or 0 for one in files for part in parts_of(one.file))
    return float(size / sum(one.rows for one in files) * splits.kept_rows / job.order.rows)
