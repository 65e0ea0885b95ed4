"""Our part in Ray Train's controller, which by itself would wait forever and retry any error."""

from dataclasses import dataclass
from typing import Any

import ray
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError
from ray.train.v2._internal.execution.callback import ControllerCallback, WorkerGroupCallback

from ranking.cluster.capacity import wait_for_room
from ranking.cluster.faults import one_line
from ranking.cluster.shared_files import SharedFiles
from ranking.core.config.settings import ClusterConfig
from ranking.core.errors import RankingError


@dataclass(eq=False)
class Overseer(ControllerCallback, WorkerGroupCallback):
    """An exception from any of these hooks makes the controller end its workers, and itself."""

    cluster: ClusterConfig
    files: SharedFiles
    mailbox: Any

    def on_controller_start_worker_group(self, **_: Any) -> dict[str, str]:
        self._end_if_over()
        try:
            wait_for_room(self.cluster, lambda text: self._say("waiting", text), self._end_if_over)
            nodes = self.files.reach_nodes(lambda text: self._say("status", text))
        except RankingError as error:
            ray.get(self.mailbox.post.remote({"event": "error", "error": error}))
            raise
        ray.get(self.mailbox.set_nodes.remote(nodes))
        self._say("status", "Starting the workers")
        return nodes

    def after_worker_group_poll_status(self, status: Any) -> None:
        self._end_if_over()
        errors = status.errors
        dead = [rank for rank in errors if isinstance(errors[rank], WorkerHealthCheckFailedError)]
        if dead:
            self._say("lost", f"worker {dead[0]} died, or its node did")
        elif errors:
            rank = min(errors)
            self._say("lost", f"worker {rank} lost a peer or its rows ({one_line(errors[rank])})")

    def _end_if_over(self) -> None:
        # The call itself fails once the driver has given up, as it then ends the mailbox.
        if ray.get(self.mailbox.has_error.remote()):
            raise RankingError("a worker met an error that a restart would not mend.")

    def _say(self, kind: str, text: str) -> None:
        ray.get(self.mailbox.post.remote({"event": kind, "text": text}))
