"""Runs a scoring job in this process or on Ray, and shows how far it is."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ranking.cluster.connection import check_address
from ranking.cluster.resources import check_machine, workers_here
from ranking.cluster.shared_ray import SharedRay
from ranking.cluster.workload import Workload
from ranking.console.logs import new_log, redirected_to
from ranking.console.signals import sigterm_as_ctrl_c
from ranking.console.terminal import Terminal
from ranking.core.config.beyond_limits import check_batch_ids
from ranking.core.config.scoring import ExportConfig, ScoringConfig
from ranking.core.config.settings import Config
from ranking.core.config.users_code import import_model
from ranking.core.errors import ConfigError
from ranking.data.loading.preprocess import load_preprocess
from ranking.data.scan.findings import describe_scan, scan_warnings
from ranking.scoring.inputs import ScoringInput
from ranking.scoring.run import TrainedRun
from ranking.scoring.tasks import ScoringJob
from ranking.training.events import Event, Message, Predicted, Reporter, Scored
from ranking.training.job import Worker
from ranking.training.monitor import show_message
from ranking.training.out_of_memory import out_of_memory_explained
from ranking.training.step_memory import batch_need, check_needs, ids_per_row
from ranking.training.summary import describe_place
from ranking.training.table_fit import check_fit

# Below this, starting Ray would take a good part of the time.
_MOST_ROWS_IN_PROCESS = 10_000_000

Task = Callable[[ScoringJob, Worker, Reporter], None]


def refuse_keys_of(command: str, config: ScoringConfig, *keys: str) -> None:
    for key in keys:
        if getattr(config, key) != getattr(ScoringConfig, key):
            raise ConfigError(f"{key} is a key of {command}. Leave it out.")


def open_run(config: ScoringConfig | ExportConfig, terminal: Terminal) -> TrainedRun:
    run = TrainedRun.open(config.model_dir, config.checkpoint, config.trust_code)
    for notice in run.notices:
        terminal.warn(notice)
    return run


def plan_scoring(run: TrainedRun, config: ScoringConfig, rows: ScoringInput) -> ScoringJob:
    settled = settled_config(run, config, rows.split.source.rows)
    check_machine(settled)
    check_fit(settled, run.encoding, workers_here(settled), is_trained=True)
    _check_batch(settled, run, rows, config.batch_size)
    if settled.cluster.address:
        check_address(settled.cluster)
    if settled.model._target_:
        # Before Ray starts, which sends its file along.
        import_model(settled.model._target_, settled.framework)
    preprocess = load_preprocess(settled.data.collate_fn)
    features = run.encoding.features
    return ScoringJob(settled, features, run.checkpoint, rows.split, config.batch_size, preprocess)


def _check_batch(config: Config, run: TrainedRun, rows: ScoringInput, batch_size: int) -> None:
    share = min(batch_size, -(-rows.split.source.rows // max(1, config.cluster.num_workers)))
    ids, features = ids_per_row(rows.split, rows.scan), run.encoding.features
    check_batch_ids(share, ids, "batch_size")
    need = batch_need(config, features, share, ids, "batch_size", is_training=False)
    check_needs(config, features, [need], workers_here(config), is_trained=True)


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


def introduce(
    run: TrainedRun, job: ScoringJob, rows: ScoringInput, terminal: Terminal
) -> list[str]:
    """Returns the warnings that it gives."""
    if rows.scan is None:
        terminal.say(f"Data       {rows.split.source.rows:,} rows that the run held out")
    else:
        terminal.say(f"Data       {describe_scan(rows.scan)}")
    warnings = [*(scan_warnings(rows.scan) if rows.scan else ()), *rows.notices]
    for warning in warnings:
        terminal.warn(warning)
    place = describe_place(job.config.cluster.num_workers)
    terminal.say(f"Model      {run.describe()}, in {job.config.framework} {place}")
    return warnings


def run_scoring(
    task: Task,
    run: TrainedRun,
    job: ScoringJob,
    terminal: Terminal,
    on_predictions: Callable[[np.ndarray], None] = lambda values: None,
) -> dict[str, Any]:
    """Returns the figures that the task reports at its end.

    `on_predictions` gets any rows that it reports, in order: [N, 3] of logit, label and weight.
    """
    receiver = _Receiver(terminal, on_predictions)
    cluster, log = job.config.cluster, new_log("scoring")
    with redirected_to(log, with_stdout=cluster.num_workers > 0), sigterm_as_ctrl_c():
        if not cluster.num_workers:
            terminal.status("Loading the model")
            _run_task(task, job, Worker(), receiver)
            return receiver.metrics
        ray = SharedRay(outlives_run=False)
        # Ray replaces the SIGTERM handler as it starts.
        with ray.connected(job.config, terminal.status), sigterm_as_ctrl_c():
            from ranking.cluster.launch import launch

            stored = [run.checkpoint.folder / f["name"] for f in run.checkpoint.manifest["files"]]
            workload = Workload(
                "scoring",
                job.config,
                run.encoding,
                partial(_run_task, task, job),
                read={"input": job.split, "model_dir": stored},
                written={},
                log=str(log),
            )
            launch(workload, receiver, ray.is_private)
    return receiver.metrics


def _run_task(task: Task, job: ScoringJob, worker: Worker, reporter: Reporter) -> None:
    with out_of_memory_explained():
        task(job, worker, reporter)


@dataclass
class _Receiver:
    terminal: Terminal
    on_predictions: Callable[[np.ndarray], None]
    received: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)
    warnings: set[Message] = field(default_factory=set)

    def report(self, event: Event) -> None:
        match event:
            case Message() if event not in self.warnings:  # which each worker may give
                show_message(event, self.terminal)
                if event.kind == "warning":
                    self.warnings.add(event)
            # Workers that replace lost ones begin again, and repeat what has been written.
            case Predicted(first_row, scored) if first_row == self.received:
                self.on_predictions(scored)
                self.received += len(scored)
            case Scored():
                self.metrics = event.metrics

    def stop_requested(self) -> bool:
        return False
