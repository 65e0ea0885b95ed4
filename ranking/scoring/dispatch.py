"""Runs a scoring job in this process or on Ray, and shows how far it is."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ranking.cluster.connection import check_address, connected
from ranking.cluster.resources import check_machine, runs_here
from ranking.cluster.shared_ray import users_code
from ranking.cluster.workload import Workload
from ranking.console.quiet import new_log, sigterm_as_ctrl_c
from ranking.console.terminal import Terminal, chatter_to
from ranking.core.config.scoring import ExportConfig, ScoringConfig
from ranking.core.config.settings import Config
from ranking.core.config.users_code import import_target
from ranking.core.errors import ConfigError
from ranking.data.loading.feeds import load_preprocess
from ranking.data.scan.findings import describe_scan, scan_warnings
from ranking.scoring.inputs import Rows
from ranking.scoring.run import TrainedRun
from ranking.scoring.tasks import ScoringJob
from ranking.training.job import Worker
from ranking.training.memory import check_fit
from ranking.training.supervisor import Event, Reporter

# Below this, starting Ray would take a good part of the time.
_MOST_ROWS_IN_PROCESS = 10_000_000

Task = Callable[[ScoringJob, Worker, Reporter], None]


def open_run(config: ScoringConfig | ExportConfig, terminal: Terminal) -> TrainedRun:
    run = TrainedRun.open(config.model_dir, config.checkpoint, config.trust_code)
    for notice in run.notices:
        terminal.warn(notice)
    return run


def plan_scoring(run: TrainedRun, config: ScoringConfig, rows: Rows) -> ScoringJob:
    settled = settled_config(run, config, rows.split.source.rows)
    check_machine(settled)
    check_fit(settled, run.encoding, max(1, settled.cluster.num_workers) * runs_here(settled))
    if settled.cluster.address:
        check_address(settled.cluster)
    if settled.model._target_:
        # Before Ray starts, which sends its file along.
        import_target(settled.model._target_, "model._target_")
    preprocess = load_preprocess(settled.data.collate_fn)
    features = run.encoding.features
    return ScoringJob(settled, features, run.checkpoint, rows.split, config.batch_size, preprocess)


def settled_config(run: TrainedRun, config: ScoringConfig, rows: int) -> Config:
    stored, asked = run.for_scoring(config.framework), config.cluster
    collate_fn = config.data.collate_fn or stored.data.collate_fn
    data = replace(stored.data, cache_dir=config.data.cache_dir, collate_fn=collate_fn)

    def with_workers(count: int) -> Config:
        keys: dict[str, Any] = vars(asked) | {"num_workers": count}
        return replace(stored, data=data, cluster=replace(stored.cluster, **keys))

    if asked.num_workers == 0 and asked.address is not None:
        raise ConfigError(
            "cluster.address is set, but cluster.num_workers=0 scores without Ray. "
            "Remove one of them."
        )
    if asked.num_workers != "auto":
        return with_workers(asked.num_workers)
    here, on_ray = with_workers(0), with_workers(max(1, stored.cluster.num_workers))
    if asked.address or rows > _MOST_ROWS_IN_PROCESS:
        return on_ray
    try:
        check_fit(here, run.encoding, 1)
    except ConfigError:
        return on_ray
    return here


def introduce(run: TrainedRun, job: ScoringJob, rows: Rows, terminal: Terminal) -> None:
    if rows.scan is None:
        terminal.say(f"Data       {rows.split.source.rows:,} rows that the run held out")
    else:
        terminal.say(f"Data       {describe_scan(rows.scan)}")
    for warning in (*(scan_warnings(rows.scan) if rows.scan else ()), *rows.notices):
        terminal.warn(warning)
    workers = job.config.cluster.num_workers
    place = f"on {workers} Ray worker{'s' * (workers > 1)}" if workers else "in this process"
    terminal.say(f"Model      {run.describe()}, in {job.config.framework} {place}")


def run_scoring(
    task: Task,
    run: TrainedRun,
    job: ScoringJob,
    terminal: Terminal,
    on_predictions: Callable[[np.ndarray], None] = lambda values: None,
) -> dict[str, Any]:
    """Returns the figures that the task reports at its end."""
    receiver = _Receiver(job.split.source.rows, terminal, on_predictions)
    cluster, log = job.config.cluster, new_log("scoring")
    with chatter_to(log, with_stdout=cluster.num_workers > 0), sigterm_as_ctrl_c():
        if not cluster.num_workers:
            terminal.status("Loading the model")
            task(job, Worker(), receiver)
            return receiver.metrics
        is_private = runs_here(job.config)
        terminal.status("Starting Ray" if is_private else "Joining the cluster")
        # Ray replaces the SIGTERM handler as it starts.
        with connected(cluster, *users_code(job.config)), sigterm_as_ctrl_c():
            from ranking.cluster.launch import launch

            stored = [run.checkpoint.folder / f["name"] for f in run.checkpoint.manifest["files"]]
            workload = Workload(
                "scoring",
                job.config,
                run.encoding,
                partial(task, job),
                read={"input": job.split, "model_dir": stored},
                written={},
                log=str(log),
            )
            launch(workload, receiver, is_private)
    return receiver.metrics


@dataclass
class _Receiver:
    rows: int
    terminal: Terminal
    on_predictions: Callable[[np.ndarray], None]
    received: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)

    def report(self, event: Event) -> None:
        kind = event["event"]
        # Workers that replace lost ones begin again, and repeat what has been written.
        if kind == "predictions" and event["first"] == self.received:
            self.on_predictions(event["values"])
            self.received += len(event["values"])
        elif kind == "metrics":
            self.metrics = event["metrics"]
        elif kind == "progress":
            self.terminal.status(f"Scoring: {event['rows']:,} of {self.rows:,} rows")
        elif kind == "status":
            self.terminal.status(event["text"])
        elif kind == "waiting":
            self.terminal.say(event["text"])
        elif kind == "lost":
            self.terminal.warn(event["text"])

    def stop_requested(self) -> bool:
        return False
