"""Carries events from the workers to the driver, and a wish to stop the other way.

`ray.train.report` would make all workers wait for the controller's next poll at each event.
"""

import time
from typing import Any

import ray

from ranking.training.events import Event, Failed

_MOST_WAITING = 256
_POLL_SECONDS = 0.05


class _Mailbox:
    def __init__(self) -> None:
        self._events: list[Event] = []
        self._stop = self._has_error = False
        self._nodes: dict[str, str] = {}

    def post(self, event: Event) -> bool:
        self._events.append(event)
        self._has_error |= isinstance(event, Failed)
        return self._stop

    def collect(self, stop: bool) -> list[Event]:
        events, self._events, self._stop = self._events, [], stop
        return events

    def backlog(self) -> int:
        return len(self._events)

    def has_error(self) -> bool:
        return self._has_error

    def set_nodes(self, selector: dict[str, str]) -> None:
        self._nodes = selector

    def nodes(self) -> dict[str, str]:
        """Selects the nodes that are known to reach the run's files."""
        return self._nodes


def open_mailbox() -> Any:
    beside_driver = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return ray.remote(_Mailbox).options(num_cpus=0, label_selector=beside_driver).remote()


class MailboxReporter:
    """Posts without waiting, so that no step is held up, unless the driver falls far behind."""

    def __init__(self, mailbox: Any) -> None:
        self._mailbox = mailbox
        self._unanswered: list[Any] = []
        self._is_told_to_stop = False

    def report(self, event: Event) -> None:
        self._unanswered.append(self._mailbox.post.remote(event))
        if len(self._unanswered) >= _MOST_WAITING:
            self.flush()
            while ray.get(self._mailbox.backlog.remote()) > _MOST_WAITING:
                time.sleep(_POLL_SECONDS)

    def stop_requested(self) -> bool:
        waiting = self._unanswered
        answered, self._unanswered = ray.wait(waiting, num_returns=len(waiting), timeout=0)
        return any(ray.get(answered)) or self._is_told_to_stop

    def flush(self) -> None:
        self._is_told_to_stop |= any(ray.get(self._unanswered))
        self._unanswered = []
