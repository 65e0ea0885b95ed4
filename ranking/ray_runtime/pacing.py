"""Keeps Ray Data's scheduler from spinning while a slow consumer catches up.

With read-ahead at its limit, the scheduling loop has no task to wait for and never sleeps. It runs
in the consumer's process, where it takes a core and the interpreter lock from the training step.
"""

import threading
import time
from typing import Any

import ray
from ray.data import Dataset
from ray.data._internal.execution import backpressure_policy, streaming_executor_state

# A pause is a share of the time that nothing has happened for, so it follows the consumer's pace
# and is short beside the blocks that are read ahead.
_PAUSE_SHARE, _MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.25, 0.01, 0.25
_ANSWER_SECONDS = 0.2


class _Scheduler(threading.local):
    busy_at: float | None = None  # None unless this thread schedules a paced data set


_scheduler = _Scheduler()


class _RayForScheduler:
    """The scheduler waits a tenth of a second for all its tasks, while the core of one that has
    ended stands idle. That of a paced data set goes on at the first.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(ray, name)

    def wait(self, tasks: list[Any], timeout: float, **options: Any) -> Any:
        if _scheduler.busy_at is not None:
            if not ray.wait(tasks, timeout=0, fetch_local=False)[0]:
                ray.wait(tasks, timeout=timeout, fetch_local=False)
                # A task's end takes a few turns to register, which no pause must delay.
                _scheduler.busy_at = time.monotonic()
            timeout = 0
        return ray.wait(tasks, timeout=timeout, **options)


# At import, as a scheduler in another process has only unpickled the policy.
vars(streaming_executor_state)["ray"] = _RayForScheduler()


class _PauseWhenIdle(backpressure_policy.BackpressurePolicy):
    _progress = -1

    def max_task_output_bytes_to_read(self, op: Any) -> None:
        # Asked once a turn of the loop for each operator, which makes it the place to wait.
        if not op.output_dependencies:
            counts = (each.metrics for each in self._topology)
            progress = sum(
                c.num_tasks_submitted + c.num_tasks_finished + c.num_task_outputs_generated
                for c in counts
            )
            now = time.monotonic()
            if progress != self._progress or _scheduler.busy_at is None:
                self._progress, _scheduler.busy_at = progress, now
            elif (idle := now - _scheduler.busy_at) > _MIN_PAUSE_SECONDS:
                time.sleep(min(max(_PAUSE_SHARE * idle, _MIN_PAUSE_SECONDS), _MAX_PAUSE_SECONDS))


class _StartAtFullPace(backpressure_policy.BackpressurePolicy):
    """Ray asks what a new data set may use, and takes it to be nothing until it looks at the
    answer, a second later. Meanwhile it runs one task, and only for a consumer that is waiting.
    """

    _has_begun = False

    def max_task_output_bytes_to_read(self, op: Any) -> None:
        if not self._has_begun:
            resources, end = self._resource_manager, time.monotonic() + _ANSWER_SECONDS
            while not resources.get_global_limits().cpu and time.monotonic() < end:
                time.sleep(_ANSWER_SECONDS / 100)
                resources._global_limits_last_update_time = 0
            self._has_begun = True


def add_policy(dataset: Dataset, policy: type[backpressure_policy.BackpressurePolicy]) -> None:
    key = backpressure_policy.ENABLED_BACKPRESSURE_POLICIES_CONFIG_KEY
    policies = dataset.context.get_config(key, backpressure_policy.ENABLED_BACKPRESSURE_POLICIES)
    dataset.context.set_config(key, [*policies, policy])


def pace(dataset: Dataset) -> None:
    add_policy(dataset, _PauseWhenIdle)
    add_policy(dataset, _StartAtFullPace)
    # A long evaluation or save holds the consumer up, which Ray would take for a hang.
    dataset.context.execution_no_progress_timeout_s = -1
