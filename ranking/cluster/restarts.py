"""Decides whether and where workers start. Ray Train would wait forever, and retry any error."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import ray

from ranking.cluster.capacity import wait_for_room
from ranking.cluster.faults import one_line
from ranking.cluster.shared_files import SharedFiles
from ranking.core.config.settings import ClusterConfig
from ranking.core.errors import RankingError
from ranking.ray_runtime.controller_hooks import ControllerHooks
from ranking.training.events import Failed, Message, MessageKind


@dataclass(eq=False)
class RestartCallback(ControllerHooks):
    cluster: ClusterConfig
    files: SharedFiles
    mailbox: Any

    def before_workers_start(self) -> dict[str, str]:
        self._end_if_over()
        try:
            wait_for_room(self.cluster, partial(self._say, "waiting"), self._end_if_over)
            nodes = self.files.reach_nodes(partial(self._say, "status"))
        except RankingError as error:
            _answer(self.mailbox.post.remote(Failed(error)))
            raise
        _answer(self.mailbox.set_nodes.remote(nodes))
        self._say("status", "Starting the workers")
        return nodes

    def after_poll(self, dead: list[int], errors: dict[int, Exception]) -> None:
        self._end_if_over()
        if dead:
            self._say("workers_lost", f"worker {dead[0]} died, or its node did")
        elif errors:
            rank = min(errors)
            cause = one_line(errors[rank])
            self._say("workers_lost", f"worker {rank} lost a peer or its rows ({cause})")

    def _end_if_over(self) -> None:
        if _answer(self.mailbox.has_error.remote()):
            raise RankingError("a worker met an error that a restart would not mend.")

    def _say(self, kind: MessageKind, text: str) -> None:
        _answer(self.mailbox.post.remote(Message(kind, text)))


def _answer(call: Any) -> Any:
    try:
        return ray.get(call)
    except ray.exceptions.ActorDiedError:  # the driver ends the mailbox when it gives up
        raise RankingError("the driver no longer follows this run.") from None
