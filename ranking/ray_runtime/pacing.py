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
_WAITED_SECONDS = 0.08  # a turn this long has been waiting for a task, which costs nothing

_this_thread = threading.local()


class _RayForScheduler:
    """The scheduler waits a tenth of a second for all its tasks, while the core of one that has
    ended stands idle. That of a paced data set goes on at the first.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(ray, name)

    def wait(self, tasks: list[Any], **options: Any) -> Any:
        if tasks and getattr(_this_thread, "is_paced", False):
            ray.wait(tasks, timeout=options["timeout"], fetch_local=False)
            options["timeout"] = 0
        return ray.wait(tasks, **options)


# At import, as a scheduler in another process has only unpickled the policy.
vars(streaming_executor_state)["ray"] = _RayForScheduler()


class _PauseWhenIdle(backpressure_policy.BackpressurePolicy):
    _progress, _progressed_at, _resumed_at = -1, 0.0, 0.0

    def max_task_output_bytes_to_read(self, op: Any) -> None:
        # Asked once a turn of the loop for each operator, which makes it the place to wait.
        if not op.output_dependencies:
            _this_thread.is_paced = True
            counts = (each.metrics for each in self._topology)
            progress = sum(
                c.num_tasks_submitted + c.num_tasks_finished + c.num_task_outputs_generated
                for c in counts
            )
            now = time.monotonic()
            if progress != self._progress:
                self._progress, self._progressed_at = progress, now
            elif now - self._resumed_at < _WAITED_SECONDS:
                pause = _PAUSE_SHARE * (now - self._progressed_at)
                time.sleep(min(max(pause, _MIN_PAUSE_SECONDS), _MAX_PAUSE_SECONDS))
            self._resumed_at = time.monotonic()


def add_policy(dataset: Dataset, policy: type[backpressure_policy.BackpressurePolicy]) -> None:
    key = backpressure_policy.ENABLED_BACKPRESSURE_POLICIES_CONFIG_KEY
    policies = dataset.context.get_config(key, backpressure_policy.ENABLED_BACKPRESSURE_POLICIES)
    dataset.context.set_config(key, [*policies, policy])


def pace(dataset: Dataset) -> None:
    add_policy(dataset, _PauseWhenIdle)
    # A long evaluation or save holds the consumer up, which Ray would take for a hang.
    dataset.context.execution_no_progress_timeout_s = -1
