"""The two moments at which our code runs inside Ray Train's controller."""

import logging
from abc import ABC, abstractmethod
from typing import Any

from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError
from ray.train.v2._internal.execution.callback import ControllerCallback, WorkerGroupCallback

from ranking.core.errors import RankingError


class ControllerHooks(ControllerCallback, WorkerGroupCallback, ABC):
    """For `RunConfig.callbacks`. If a hook raises, the controller ends its workers, and itself.

    It logs no traceback of a `RankingError`, which is the way to end a run on purpose.
    """

    @abstractmethod
    def before_workers_start(self) -> dict[str, str]:
        """Also before each restart. Returns a label selector for the nodes that they may use."""

    @abstractmethod
    def after_poll(self, dead: list[int], errors: dict[int, Exception]) -> None:
        """`dead` are the ranks that no longer answer. `errors` are by rank, and include them."""

    def on_controller_start_worker_group(self, **_: Any) -> dict[str, str]:
        for handler in logging.getLogger("ray.train").handlers:
            handler.addFilter(_is_unplanned)
        return self.before_workers_start()

    def after_worker_group_poll_status(self, worker_group_status: Any) -> None:
        errors = worker_group_status.errors
        dead = [rank for rank in errors if isinstance(errors[rank], WorkerHealthCheckFailedError)]
        self.after_poll(dead, errors)


def _is_unplanned(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(getattr(error, "controller_failure", error), RankingError)
