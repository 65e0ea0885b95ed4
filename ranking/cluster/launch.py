"""Runs a workload on Ray Train workers."""

import tempfile
import traceback
import uuid
from functools import partial
from typing import Any

import ray
import ray.train

from ranking.cluster.capacity import WORKER_CPUS, placement_strategy, refuse_if_too_small
from ranking.cluster.faults import one_line
from ranking.cluster.mailbox import open_mailbox
from ranking.cluster.ray_worker import work
from ranking.cluster.restarts import RestartCallback
from ranking.cluster.shared_files import SharedFiles
from ranking.cluster.worker_groups import KerasGroup, TorchGroup
from ranking.cluster.workload import Workload
from ranking.console.logs import log_traceback
from ranking.core.config.settings import ClusterConfig, Config
from ranking.core.config.users_code import code_folders
from ranking.core.errors import RankingError
from ranking.ray_runtime.lean_trainer import LeanTrainer, start_data_actors
from ranking.training.events import Failed, Message, Reporter

_POLL_SECONDS = 0.25
_WIND_DOWN_SECONDS = 60
_MAX_FAILED_STARTS = 5


def launch(workload: Workload, reporter: Reporter, is_private: bool) -> None:
    config, cluster = workload.config, workload.config.cluster
    refuse_if_too_small(cluster)
    start_data_actors()
    files = SharedFiles.of(workload.read, workload.written, config.data.cache_dir)
    # Ray Train keeps only its own notes there, which no other node reads.
    with tempfile.TemporaryDirectory(prefix="ranking-train-", ignore_cleanup_errors=True) as notes:
        try:
            # The controller does so before each start, but a mistake need not wait for that.
            files.reach_nodes(lambda text: reporter.report(Message("status", text)))
            mailbox, shared = open_mailbox(), ray.put(workload)
            folders, framework = code_folders(config), config.framework
            LeanTrainer(
                lambda: work(shared, mailbox, folders, framework),
                partial(_relay_events, mailbox, reporter, is_private),
                backend_config=_worker_group(config),
                scaling_config=_scaling_config(cluster),
                run_config=_run_config(cluster, RestartCallback(cluster, files, mailbox), notes),
            ).fit()
        except (ray.exceptions.RayError, ray.train.TrainingFailedError) as error:
            raise _explained(error, workload) from None


def _relay_events(mailbox: Any, reporter: Reporter, is_private: bool, running: Any) -> None:
    """Until `running` is ready. Whatever ends this sooner also ends the workers."""
    wind_down_seconds = _WIND_DOWN_SECONDS
    try:
        has_ended = False
        while not has_ended:
            has_ended = bool(ray.wait([running], timeout=_POLL_SECONDS)[0])
            for event in ray.get(mailbox.collect.remote(reporter.stop_requested())):
                if isinstance(event, Failed):
                    log_traceback(event.traceback)
                    raise event.error
                reporter.report(event)
    except KeyboardInterrupt:
        if is_private:  # it is about to be ended whole
            wind_down_seconds = 0
        raise
    finally:
        ray.kill(mailbox)  # upon which `RestartCallback` ends the workers
        ray.wait([running], timeout=wind_down_seconds)


def _worker_group(config: Config) -> KerasGroup | TorchGroup:
    return KerasGroup() if config.framework == "keras" else TorchGroup(config.cluster.use_gpu)


def _scaling_config(cluster: ClusterConfig) -> ray.train.ScalingConfig:
    return ray.train.ScalingConfig(
        num_workers=cluster.num_workers,
        use_gpu=cluster.use_gpu,
        resources_per_worker={"CPU": WORKER_CPUS, "GPU": int(cluster.use_gpu)},
        placement_strategy=placement_strategy(cluster),
    )


def _run_config(cluster: ClusterConfig, callback: Any, notes: str) -> ray.train.RunConfig:
    retries: Any = {
        "max_failures": cluster.max_failures,
        "controller_failure_limit": _MAX_FAILED_STARTS,
    }
    return ray.train.RunConfig(
        # Ray resumes a name that it has seen. Our manifest decides that, so each launch is new.
        name=uuid.uuid4().hex,
        storage_path=notes,
        failure_config=ray.train.FailureConfig(**retries),
        callbacks=[callback],
    )


def _explained(failure: BaseException, workload: Workload) -> RankingError:
    log_traceback("".join(traceback.format_exception(failure)))
    details = f"The details are in {workload.log}."
    if isinstance(failure, ray.train.WorkerGroupError):
        return RankingError(
            f"workers were lost more often than cluster.max_failures="
            f"{workload.config.cluster.max_failures} allows. Too little memory is a common cause.\n"
            + f"{details} {workload.resume_hint}".rstrip()
        )
    if isinstance(failure, ray.train.ControllerError):
        failure = failure.controller_failure
    return RankingError(f"{workload.name} failed: {one_line(failure)}\n{details}")
