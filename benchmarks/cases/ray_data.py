"""Raw logs through Ray Data tasks to a consumer. Each side has a private Ray, and every core."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import logs
from benchmarks.case import Case, Contender, Setting, Target, Work
from benchmarks.reading import BATCH_SIZE, reading, training_job
from benchmarks.stock_encoding import csv_options, encode_arrow
from ranking.core.system.machine import usable_cores
from ranking.ray_runtime.private_ray import private_ray


def _files(setting: Setting) -> list[Path]:
    """Several, as `read_csv` gives a whole file to one task."""
    rows, count = (2048, 2) if setting.quick else (524_288, max(8, usable_cores()))
    return [logs.raw_tsv(setting, rows, part) for part in range(count)]


def _ours(setting: Setting) -> Iterator[Work]:
    with private_ray(), training_job(_files(setting)) as (job, scan_figures):
        from ranking.data.loading.ray_feed import RayFeed
        from ranking.training.job import Worker

        worker = Worker(make_feed=partial(RayFeed, tasks=usable_cores()))
        yield reading(lambda: job.train_feed(worker, 0).batches(), scan_figures)


def _stock(setting: Setting) -> Iterator[Work]:
    with private_ray(is_lean=False):
        import ray.data

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        context.execution_options.preserve_order = True  # for the check
        text = ray.data.read_csv(list(map(str, _files(setting))), **csv_options(4 << 20))
        dataset = text.map_batches(
            encode_arrow, batch_size=None, batch_format="pyarrow", zero_copy_batch=True
        )
        yield reading(lambda: dataset.iter_batches(batch_size=BATCH_SIZE, prefetch_batches=4))


CASES = [
    Case(
        "ray_data",
        "Raw TSV through Ray Data to a consumer",
        (Contender("ours", _ours), Contender("read_csv + map_batches", _stock)),
        (Target(("read_csv + map_batches",), must=10, aim=15),),
        prepare=_files,
    )
]
