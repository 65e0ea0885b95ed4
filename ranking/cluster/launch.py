"""Runs a workload on Ray Train workers."""

import sys
import tempfile
import threading
import traceback
import uuid
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

import ray
import ray.train
from ray.data._internal.cluster_autoscaler.default_autoscaling_coordinator import (
    get_or_create_autoscaling_coordinator,
)
from ray.data._internal.stats import get_or_create_stats_actor
from ray.train.v2.api.exceptions import TrainingFailedError

from ranking.cluster.capacity import WORKER_CPUS, placement_strategy, refuse_if_too_small
from ranking.cluster.faults import one_line
from ranking.cluster.mailbox import open_mailbox
from ranking.cluster.overseer import Overseer
from ranking.cluster.ray_worker import work
from ranking.cluster.shared_files import SharedFiles
from ranking.cluster.worker import run_worker
from ranking.cluster.worker_groups import KerasGroup, TorchGroup
from ranking.cluster.workload import Workload
from ranking.core.checkpoint.files import MANIFEST
from ranking.core.config.users_code import code_folders
from ranking.core.errors import RankingError
from ranking.data.scan.scan import cache_location
from ranking.ray_runtime.lean_trainer import LeanTrainer
from ranking.ray_runtime.private_ray import forbid_auto_start
from ranking.training.job import Job
from ranking.training.supervisor import Event, Reporter

_POLL_SECONDS = 0.25
_WIND_DOWN_SECONDS = 60
_MAX_FAILED_STARTS = 5


def run_on_ray(job: Job, reporter: Reporter, is_private: bool) -> None:
    training = Workload(
        "training",
        job.config,
        job.encoding,
        partial(run_worker, job),
        read={
            "data.train": job.train,
            "data.eval": job.eval,
            "data.test": job.test,
            "init_from": job.initial_weights and job.initial_weights.folder / MANIFEST,
        },
        written={"run_dir": job.run_dir},
        log=str(job.run_dir / "run.log"),
        how_to_go_on=f"To go on, repeat the command with resume=true run_dir={job.run_dir}",
    )
    launch(training, reporter, is_private)


def launch(workload: Workload, reporter: Reporter, is_private: bool) -> None:
    refuse_if_too_small(workload.config.cluster)
    # Ray Data ties this to the node that first needs it, which must not be one that we may lose.
    get_or_create_stats_actor()
    # Now, so that it starts beside the controller and not after it.
    get_or_create_autoscaling_coordinator()
    files = _shared_files(workload)
    # Ray Train keeps only its own notes there, which no other node reads.
    with tempfile.TemporaryDirectory(prefix="ranking-train-", ignore_cleanup_errors=True) as notes:
        try:
            # The overseer does so before each start, but a mistake need not wait for that.
            files.reach_nodes(lambda text: reporter.report({"event": "status", "text": text}))
            mailbox = open_mailbox()
            trainer = _trainer(workload, files, mailbox, notes)
            trainer.is_private = is_private
            _fit(trainer, mailbox, reporter, is_private)
        except (ray.exceptions.RayError, TrainingFailedError) as error:
            raise _explained(error, workload) from None


def _fit(trainer: Any, mailbox: Any, reporter: Reporter, is_private: bool) -> None:
    # Not `Thread.join`, which takes a thread for finished once it has been interrupted.
    fitting: Future[None] = Future()

    def fit() -> None:
        try:
            trainer.fit()
            fitting.set_result(None)
        except BaseException as error:
            fitting.set_exception(error)

    # After an interrupt, the thread outlives its Ray.
    allow_again = forbid_auto_start()
    fitting.add_done_callback(lambda _: allow_again())
    # Off the main thread, Ray Train leaves Ctrl-C to us.
    threading.Thread(target=fit, daemon=True).start()
    patience = _WIND_DOWN_SECONDS
    try:
        is_running = True
        while is_running:
            is_running = not wait([fitting], _POLL_SECONDS).done
            for event in ray.get(mailbox.collect.remote(reporter.stop_requested())):
                _pass_on(event, reporter)
    except KeyboardInterrupt:
        if is_private:  # it is about to be ended whole
            patience = 0
        raise
    finally:
        ray.kill(mailbox)  # upon which the overseer ends the workers
        wait([fitting], patience)
    fitting.result()


def _shared_files(workload: Workload) -> SharedFiles:
    cache_dir = workload.config.data.cache_dir
    return SharedFiles.of(
        workload.read, workload.written, cache_location(cache_dir), copies_cache=cache_dir is None
    )


def _pass_on(event: Event, reporter: Reporter) -> None:
    if event["event"] == "error":
        print(event.get("traceback", ""), file=sys.stderr)  # to the log
        raise event["error"]
    reporter.report(event)


def _trainer(workload: Workload, files: SharedFiles, mailbox: Any, notes: str) -> Any:
    cluster = workload.config.cluster
    scaling = ray.train.ScalingConfig(
        num_workers=cluster.num_workers,
        use_gpu=cluster.use_gpu,
        resources_per_worker={"CPU": WORKER_CPUS, "GPU": int(cluster.use_gpu)},
        placement_strategy=placement_strategy(cluster),
    )
    retries: Any = {
        "max_failures": cluster.max_failures,
        "controller_failure_limit": _MAX_FAILED_STARTS,
    }
    overseer: Any = Overseer(cluster, files, mailbox)
    run = ray.train.RunConfig(
        # Ray resumes a name that it has seen. Our manifest decides that, so each launch is new.
        name=uuid.uuid4().hex,
        storage_path=notes,
        failure_config=ray.train.FailureConfig(**retries),
        callbacks=[overseer],
    )
    loop = partial(work, ray.put(workload), mailbox, code_folders(workload.config))
    group = KerasGroup() if workload.config.framework == "keras" else TorchGroup(cluster.use_gpu)
    return LeanTrainer(lambda: loop(), backend_config=group, scaling_config=scaling, run_config=run)


def _explained(failure: BaseException, workload: Workload) -> RankingError:
    traceback.print_exception(failure)  # to the log
    details = f"The details are in {workload.log}."
    if hasattr(failure, "worker_failures"):
        return RankingError(
            f"workers were lost more often than cluster.max_failures="
            f"{workload.config.cluster.max_failures} allows. Too little memory is a common cause.\n"
            + f"{details} {workload.how_to_go_on}".rstrip()
        )
    cause = getattr(failure, "controller_failure", failure)
    return RankingError(f"{workload.name} failed: {one_line(cause)}\n{details}")
