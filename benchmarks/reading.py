"""What the reading cases share: our side, which is the feed of a training run, and the check."""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from benchmarks.case import Work
from benchmarks.logs import TABLE_SIZES

if TYPE_CHECKING:
    from ranking.training.job import Job

BATCH_SIZE = 2048

Batches = Callable[[], Iterable[Mapping[str, Any]]]


def reading(batches: Batches, figures: Callable[[], Mapping[str, float]] = dict) -> Work:
    """A run takes every batch of one pass, and does nothing with it."""

    def values() -> dict[str, np.ndarray]:
        parts = [{name: np.array(column) for name, column in batch.items()} for batch in batches()]
        whole = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        order = np.argsort(whole["row"]) if "row" in whole else slice(None)  # only we shuffle
        return {name: whole[name][order] for name in ("label", "dense", "ids")}

    return Work(lambda: sum(len(batch["label"]) for batch in batches()), values, figures)


@contextmanager
def training_job(
    files: Sequence[Path | str], shuffle: bool = True
) -> Iterator[tuple["Job", Callable[[], dict[str, float]]]]:
    """One epoch as `train.py` plans it, and a function that times the one-time scan."""
    from ranking.core.config.settings import Config, DataConfig, FeaturesConfig, TrainerConfig
    from ranking.core.system.storage import Location
    from ranking.data.splits.splits import open_splits
    from ranking.training.job import plan_job

    with tempfile.TemporaryDirectory() as folder:

        def plan() -> "Job":
            cache = tempfile.mkdtemp(dir=folder)  # empty, so that the files are scanned
            config = Config(
                data=DataConfig(
                    format="auto",
                    train=tuple(map(str, files)),
                    eval_fraction=0,
                    shuffle=shuffle,
                    cache_dir=cache,
                ),
                features=FeaturesConfig(vocab_sizes=TABLE_SIZES),
                trainer=TrainerConfig(global_batch_size=BATCH_SIZE),
            )
            return plan_job(config, open_splits(config), Location.of(folder))

        def scan_figures() -> dict[str, float]:
            start = time.process_time()
            rows = plan().order.rows
            return {"the one-time scan, rows a CPU second": rows / (time.process_time() - start)}

        yield plan(), scan_figures


def ours_in_process(file: Path, shuffle: bool = True) -> Iterator[Work]:
    from ranking.training.job import Worker

    with training_job([file], shuffle) as (job, scan_figures):
        yield reading(lambda: job.train_feed(Worker(), 0).batches(), scan_figures)


def in_batches(blocks: Iterable[Mapping[str, np.ndarray]]) -> Iterator[dict[str, np.ndarray]]:
    """Views. A peer may end each of its blocks with a short batch, which saves it a copy."""
    for block in blocks:
        for start in range(0, len(block["label"]), BATCH_SIZE):
            yield {name: column[start : start + BATCH_SIZE] for name, column in block.items()}
