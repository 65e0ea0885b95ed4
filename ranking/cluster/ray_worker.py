"""What each Ray Train worker runs."""

import os
import time
import traceback
from functools import partial
from typing import Any

import ray
import ray.train

from ranking.cluster.faults import is_loss, one_line
from ranking.cluster.mailbox import MailboxReporter
from ranking.cluster.workload import Workload
from ranking.core.config.users_code import importing_for, search_also
from ranking.core.errors import RankingError, StoppedError
from ranking.core.system.machine import usable_cores
from ranking.data.loading.ray_feed import RayFeed, start_readers
from ranking.ray_runtime.task_errors import original
from ranking.training.events import Failed
from ranking.training.job import Worker
from ranking.training.table_fit import check_fit

# A peer's own error also breaks the collectives. It must be heard of before the restart.
_GRACE_SECONDS = 2


def work(shared_workload: Any, mailbox: Any, code_folders: list[str], framework: str) -> None:
    for folder in code_folders:  # as the driver did. A joined cluster is sent the code instead
        search_also(folder)
    with importing_for(framework):  # which imports the module of `data.collate_fn`
        workload: Workload = ray.get(shared_workload)
    context = ray.train.get_context()
    workers_here = context.get_local_world_size()
    threads = max(1, _node_cores() // workers_here)
    tasks, nodes = max(1, threads // 2), ray.get(mailbox.nodes.remote())
    start_readers(tasks, nodes, reads_eval_ahead=workload.config.cluster.use_gpu)
    feed = partial(RayFeed, tasks=tasks, nodes=nodes)
    worker = Worker(context.get_world_rank(), context.get_world_size(), threads, feed)
    if framework == "keras":  # TensorFlow would take every GPU that it sees
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, ray.get_gpu_ids()))
    reporter = MailboxReporter(mailbox)
    try:
        # On a joined cluster, only the worker knows how much memory it has.
        check_fit(
            workload.config, workload.encoding, workers_here, is_trained=not workload.is_training
        )
        workload.run(worker, reporter)
    except Exception as error:
        if isinstance(error, StoppedError) and worker.rank:
            return  # the first worker may still be saving
        if is_loss(error):
            time.sleep(_GRACE_SECONDS)
        else:
            reporter.report(_failure(original(error), worker, workload))
        raise
    finally:
        reporter.flush()


def _node_cores() -> int:
    """A node may have been given only part of its machine."""
    own = ray.get_runtime_context().get_node_id()
    cpus = next(node["Resources"]["CPU"] for node in ray.nodes() if node["NodeID"] == own)
    return min(usable_cores(), int(cpus))


def _failure(error: BaseException, worker: Worker, workload: Workload) -> Failed:
    if isinstance(error, RankingError):
        return Failed(error)
    explained = RankingError(
        f"{workload.name} failed on worker {worker.rank}: {one_line(error)}\n"
        f"The details are in {workload.log}."
    )
    return Failed(explained, traceback.format_exc())
