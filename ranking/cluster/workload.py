"""Work for Ray Train's workers, whether it trains or scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ranking.cluster.worker import run_worker
from ranking.core.checkpoint.files import MANIFEST
from ranking.core.config.settings import Config
from ranking.core.system.storage import Location
from ranking.data.encoding.encoding import Encoding
from ranking.data.splits.earlier_run import starting_key
from ranking.training.events import Reporter
from ranking.training.job import Job, Worker
from ranking.training.saver import how_to_resume


@dataclass(frozen=True)
class Workload:
    name: str  # for messages, as are `log` and `resume_hint`
    config: Config
    encoding: Encoding
    run: Callable[[Worker, Reporter], None]  # is called again if workers are lost
    read: Mapping[str, Any]  # by key, objects that hold the `Location` of whatever is read
    written: Mapping[str, Location]
    log: str
    resume_hint: str = ""
    is_training: bool = False


def training_workload(job: Job) -> Workload:
    weights = job.initial_weights.folder / MANIFEST if job.initial_weights else None
    return Workload(
        "training",
        job.config,
        job.encoding,
        partial(run_worker, job),
        read={
            "data.train": job.train,
            "data.eval": job.eval,
            "data.test": job.test,
            starting_key(job.config) or "init_from": weights,
        },
        written={"run_dir": job.run_dir},
        log=str(job.run_dir / "run.log"),
        resume_hint=how_to_resume(job.run_dir),
        is_training=True,
    )
