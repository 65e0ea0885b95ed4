"""Trains, evaluates, and leaves a run folder."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from ranking.cluster.cluster_tasks import ClusterTasks, LateConnection
from ranking.cluster.connection import check_address
from ranking.cluster.job_size import check_job_size
from ranking.cluster.resources import check_machine, runs_here, workers_here
from ranking.cluster.shared_ray import SharedRay
from ranking.cluster.worker import run_worker
from ranking.cluster.workload import training_workload
from ranking.console.logs import redirected_to
from ranking.console.terminal import Terminal, open_terminal
from ranking.console.wording import caveats
from ranking.core.config.checks import checked_config
from ranking.core.config.settings import Config
from ranking.core.config.typed import plain
from ranking.data.formats.synthetic import SyntheticRows
from ranking.data.loading.reading import ready_for
from ranking.data.scan.findings import scan_report
from ranking.data.splits.splits import Splits, open_splits
from ranking.data.splits.synthetic import attainable_aucs
from ranking.data.splits.warnings import unseen_change_warnings
from ranking.results.changed_settings import changed_settings
from ranking.results.environment import describe_environment
from ranking.results.provenance import Provenance, Recorder
from ranking.results.report import REPORT_FILE, Report
from ranking.results.scores import Scores
from ranking.results.trackers.tracking import Trackers, check_trackers, open_trackers
from ranking.training import mlperf
from ranking.training.earlier_settings import with_parents_settings
from ranking.training.events import Finished
from ranking.training.job import Job, Worker, plan_job
from ranking.training.monitor import Monitor
from ranking.training.resuming import resumed
from ranking.training.run_folder import RunFolder, json_text
from ranking.training.summary import (
    closing_summary,
    continuation_warnings,
    describe_continuation,
    describe_job,
    introduce_data,
)
from ranking.training.torchrec_install import check_torchrec


def train(config: Config) -> dict[str, Any]:
    """Returns what it writes to `metrics.json`. Raises `RankingError` with a remedy."""
    return train_on(with_parents_settings(config), SharedRay(outlives_run=False))


def train_on(config: Config, ray: SharedRay) -> dict[str, Any]:
    config = checked_config(config)
    check_machine(config)
    mlperf.check_mlperf_logging(config)
    check_trackers(config)
    if config.trainer.embedding_kernels == "torchrec" and runs_here(config, ray.is_private):
        check_torchrec(config.cluster.use_gpu)
    if config.cluster.address:
        check_address(config.cluster)  # before a scan that may take long
    folder = RunFolder(config)
    with open_terminal() as terminal, open_trackers(config, terminal) as trackers:
        splits = _open_splits(config, terminal, ray)
        # Judged first, as getting ready may write gigabytes.
        draft = plan_job(config, splits, folder.location)
        check_job_size(draft, splits, workers_here(config, ray.is_private))
        job = plan_job(config, splits.ready(config.data.cache_dir), folder.location)
        with folder.claimed():
            metrics = _train_in(folder, config, job, splits, terminal, ray, trackers)
        terminal.say(closing_summary(metrics, job))
        for caveat in caveats(metrics):
            terminal.warn(caveat)
    return metrics


def _open_splits(config: Config, terminal: Terminal, ray: SharedRay) -> Splits:
    if runs_here(config, ray.is_private):  # where threads do as well as Ray
        return open_splits(config, terminal.status)
    connect = partial(ray.connected, config, terminal.status)
    with closing(LateConnection("scan", connect)) as connection:
        cluster = ClusterTasks(config, connection, terminal, is_private=False, key="data.train")
        return open_splits(config, terminal.status, cluster)


def _train_in(
    folder: RunFolder,
    given: Config,
    job: Job,
    splits: Splits,
    terminal: Terminal,
    ray: SharedRay,
    trackers: Trackers,
) -> dict[str, Any]:
    """`given` is the job's config before its `auto` values were settled."""
    job, checkpoint = resumed(job, splits)  # which settles the order
    job = replace(job, train=ready_for(job.order, job.train, terminal.status))
    checksums = {name: scan.digest for name, scan in splits.scans.items()}
    recorder = Recorder(folder.location, job.config, checksums)
    first_step = checkpoint.step if checkpoint else job.first_step
    folder.claim_for(job)
    warnings = introduce_data(splits, terminal)
    of_parent = continuation_warnings(job, splits)
    for warning in of_parent + (unseen_change_warnings(splits, checkpoint) if checkpoint else []):
        terminal.warn(warning)
        warnings.append(warning)
    scans = {name: scan_report(scan) for name, scan in splits.scans.items()}
    terminal.say(f"Model      {describe_job(job)}")
    if checkpoint:
        terminal.say(f"Resuming from step {first_step:,}")
    elif job.parent:
        terminal.say(describe_continuation(job))
    elif job.config.resume:
        terminal.say("No checkpoint yet: starting from step 0")

    labels: dict[str, Any] = {"cached_batch": True} if job.config.trainer.cached_batch else {}
    with ExitStack() as stack:
        log = None
        if job.config.trainer.mlperf_log:
            deviations = mlperf.deviations(job, splits, first_step)
            labels["mlperf"] = {"conforming": not deviations, "deviations": deviations}
            log = stack.enter_context(
                closing(mlperf.MlperfLog(job, folder.mlperf_file, deviations))
            )
        files = _scan_files(splits, scans)
        monitor = Monitor(job, folder, terminal, log, files, recorder, trackers)
        _run(job, monitor, folder, terminal, ray)
    splits.check_unchanged()
    assert monitor.finished is not None
    metrics = _metrics(job, splits, monitor.finished) | labels
    folder.write("metrics.json", json_text(metrics))

    report = Report(
        name=folder.location.name,
        description=describe_job(job),
        metrics=metrics,
        settings=plain(job.config),
        scans=scans,
        history=folder.history(),
        scores=Scores.read(folder.location) if metrics["eval"] else None,
        warnings=[*monitor.warnings.values(), *warnings],
        environment=describe_environment(job.config),
        changed=changed_settings(given),
        code=Provenance.read(folder.location).code,
    )
    page = report.page()
    folder.write(REPORT_FILE, page)
    trackers.conclude(metrics, page)
    return metrics


def _scan_files(splits: Splits, scans: dict[str, Any]) -> dict[str, str]:
    files = {"data.json": json_text(scans)} if scans else {}
    if faults := splits.faults():
        files["skipped_rows.txt"] = "\n".join(faults) + "\n"
    return files


def _run(job: Job, monitor: Monitor, folder: RunFolder, terminal: Terminal, ray: SharedRay) -> None:
    uses_ray = job.config.cluster.num_workers > 0
    # Without Ray, standard output stays in view for debuggers.
    with redirected_to(folder.log_file, with_stdout=uses_ray), monitor.handling_signals():
        if not uses_ray:
            terminal.status("Building the model")
            run_worker(job, Worker(), monitor)
            return
        # Ray replaces the SIGTERM handler as it starts.
        with ray.connected(job.config, terminal.status), monitor.handling_signals():
            from ranking.cluster.launch import launch

            terminal.status("Starting the workers")
            launch(training_workload(job), monitor, ray.is_private)


def _metrics(job: Job, splits: Splits, finished: Finished) -> dict[str, Any]:
    config = job.config
    in_tables = config.model.embedding_parameters(job.features)
    metrics = {
        "framework": config.framework,
        "model": config.model.title,
        "synthetic": splits.train_scan is None,
        "train": {
            "rows": job.rows_before(finished.step),
            "steps": finished.step,
            "skipped_rows": splits.train_scan.skipped_rows if splits.train_scan else 0,
            "examples_per_second": finished.examples_per_second,
            "input_wait_share": finished.input_wait_share,
        },
        "eval": finished.eval,
        "checkpoint_step": finished.checkpoint_step,
        "ended": finished.ended,
        "best_step": finished.best_step,
        "seconds_to_target": finished.seconds_to_target,
        "test": finished.test,
        "parameters": in_tables + finished.dense_parameters,
        "embedding_parameters": in_tables,
        "dense_parameters": finished.dense_parameters,
    }
    if job.parent:
        metrics["parent"] = job.parent.facts()
    if job.eval and isinstance(job.eval.source, SyntheticRows):
        metrics["attainable"] = attainable_aucs(job.eval.source)
    return metrics
