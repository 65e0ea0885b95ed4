"""The requests of one epoch from S3, counted at a server on loopback."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import logs
from benchmarks.case import Case, Contender, Setting, Target, Timed, Work
from benchmarks.reading import training_job
from benchmarks.s3_server import serving

_LATENCY_SECONDS = 0.02

Data = Callable[[Setting, int], Path]

_DATA: dict[str, Data] = {
    "text": logs.raw_tsv,
    "gzip": logs.gzipped_tsv,
    "Parquet, large row groups": logs.raw_parquet,
    "Parquet, small row groups": partial(logs.raw_parquet, group_rows=4096),
    "multi-hot npz": logs.multi_hot_day,
}


def _path(data: Data, setting: Setting) -> Path:
    return data(setting, 4096 if setting.quick else 1_450_000)


def _start(data: Data, shuffle: bool, setting: Setting) -> Iterator[Work]:
    from ranking.training.job import Worker

    path = _path(data, setting)
    stored = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    with (
        serving(path.parent, _LATENCY_SECONDS) as server,
        training_job([server.uri(path.name)], shuffle) as (job, _),
    ):

        def fetched() -> int:
            return sum(request.bytes for request in server.requests)

        def run() -> Timed:
            server.reset()
            for _batch in job.train_feed(Worker(), 0).batches():
                pass
            return Timed(fetched() / 2**20, len(server.requests))

        def figures() -> dict[str, float]:
            return {"most in flight": server.most_in_flight, "times fetched": fetched() / stored}

        yield Work(run, None, figures)


def _one_mib(setting: Setting) -> Iterator[Work]:
    yield Work(lambda: Timed(1, 1), values=None)


CASES = [
    Case(
        f"s3_epoch.{order}",
        f"One epoch from S3, {order.replace('_', ' ')}, with HEAD requests counted too",
        (
            *(Contender(name, partial(_start, data, shuffle)) for name, data in _DATA.items()),
            Contender("one MiB", _one_mib),
        ),
        tuple(Target(("one MiB",), must=1, ours=name) for name in _DATA),
        prepare=lambda setting: [_path(data, setting) for data in _DATA.values()],
        unit="MiB",
        per="request",
        warm_ups=0,
        max_runs=1,
    )
    for order, shuffle in {"shuffled": True, "in_stored_order": False}.items()
]
