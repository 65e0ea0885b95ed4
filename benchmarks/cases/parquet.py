"""Raw Parquet in Hugging Face's layout to batches."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from benchmarks import logs
from benchmarks.case import Case, Contender, Setting, Target, Timed, Work
from benchmarks.reading import ours_in_process

_TERABYTE_ROWS = 4_373_472_329


def _rows(setting: Setting) -> tuple[int, int]:
    """In all, and in a row group."""
    group = 20_000 if setting.quick else logs.HUGGING_FACE_GROUP_ROWS
    return 2 * group, group


def _file(setting: Setting) -> Path:
    return logs.raw_parquet(setting, *_rows(setting))


def _as_text(setting: Setting) -> Iterator[Work]:
    yield from ours_in_process(logs.raw_tsv(setting, _rows(setting)[0]), shuffle=False)


def _whole(setting: Setting) -> Iterator[Work]:
    yield Work(lambda: len(pq.ParquetFile(_file(setting)).read(use_threads=False)), values=None)


def _in_batches(setting: Setting) -> Iterator[Work]:
    def run() -> int:
        return sum(map(len, pq.ParquetFile(_file(setting)).iter_batches(use_threads=False)))

    yield Work(run, values=None)


_BARE = {"PyArrow's bare read": _whole, "PyArrow's bare iter_batches": _in_batches}


class Counted(NamedTuple):
    decodings: float  # of a row group in an epoch, on average
    stated_bytes: int  # that a worker holds, as `plan` says
    most_held_bytes: int
    is_copied: bool


def decodings_of_the_terabyte_set(workers: int) -> Counted:
    """From the tasks that each worker would run for one shuffled epoch. Nothing is read."""
    from ranking.data.encoding.encoding import Encoding
    from ranking.data.loading.order import Order, block_rows_for
    from ranking.data.loading.reading import by_spans, held_rows, ready_for
    from ranking.data.loading.split import Split
    from ranking.data.loading.steps import Steps
    from ranking.data.rows import Grain

    rows, seams = _TERABYTE_ROWS, np.arange(0, _TERABYTE_ROWS, logs.HUGGING_FACE_GROUP_ROWS)
    source: Any = SimpleNamespace(rows=rows, grain=Grain().with_seams(seams, rows))
    source.with_copies = lambda: None
    split = Split(source, Encoding(13, "log1p", False, logs.TABLE_SIZES, (1,) * 26))
    order = Order(rows, 65_536, 64, 0, block_rows_for(rows))
    decoded, most_held = 0, 0
    for rank in range(workers):
        steps = Steps(split, order, range(order.steps_per_epoch), order.lanes_of(rank, workers))
        reading = by_spans(steps)
        assert reading
        held, spans = np.zeros(order.steps_per_epoch, np.int64), np.diff(reading.seams).tolist()
        for visit in reading.visits():
            held[visit.first_step : visit.stop_step] += spans[visit.span]
            decoded += spans[visit.span]
        most_held = max(most_held, int(held.max()) * steps.bytes_per_row)
    is_copied = ready_for(order, split, lambda text: None) is not split
    return Counted(decoded / rows, held_rows(steps) * steps.bytes_per_row, most_held, is_copied)


def _shuffled(workers: int, setting: Setting) -> Iterator[Work]:
    counted = decodings_of_the_terabyte_set(workers)
    figures = {
        "decodings of a row group": counted.decodings,
        "GiB that a worker holds, as planned": counted.stated_bytes / 2**30,
        "GiB that a worker holds, at the most": counted.most_held_bytes / 2**30,
    }
    yield Work(lambda: Timed(1, counted.decodings), None, lambda: figures)


def _once(setting: Setting) -> Iterator[Work]:
    yield Work(lambda: Timed(1, 1), values=None)


CASES = [
    Case(
        "parquet.stored_order",
        "Raw Parquet with row groups of 725,000 rows to batches, in place",
        (
            Contender("ours", lambda setting: ours_in_process(_file(setting), shuffle=False)),
            Contender("ours, from the same rows as text", _as_text),
            *(Contender(name, start) for name, start in _BARE.items()),
        ),
        (Target(tuple(_BARE), must=1 / 1.5, aim=1 / 1.1),),
        prepare=_file,
        per_core=True,
    ),
    Case(
        "parquet.shuffled",
        "The same shuffled, counted from the order at the Terabyte set's size",
        (
            Contender("ours", partial(_shuffled, 8)),
            Contender("ours on one worker", partial(_shuffled, 1)),
            Contender("each row group once", _once),
        ),
        (Target(("each row group once",), must=1 / 1.2),),
        unit="epochs",
        per="decoding of each row group",
        warm_ups=0,
        max_runs=1,
    ),
]
