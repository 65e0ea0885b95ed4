"""Passes through a data set as tasks on Ray, which is joined only when the first one is run."""

import pickle
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from ranking.console.logs import new_log, redirected_to
from ranking.console.terminal import Terminal
from ranking.core.config.settings import Config, PrepareConfig
from ranking.core.errors import RankingError
from ranking.core.system.storage import Location
from ranking.data.scan.scan import cache_location

_Result = TypeVar("_Result")


class LateConnection:
    """Lasts from `open` to `close`. Meanwhile, what Ray prints goes to a log of this name."""

    def __init__(self, name: str, connected: Callable[[], AbstractContextManager[None]]) -> None:
        self._name, self._connected = name, connected
        self._stack, self._is_open = ExitStack(), False

    def open(self) -> None:
        if not self._is_open:
            self._stack.enter_context(redirected_to(new_log(self._name), with_stdout=True))
            self._stack.enter_context(self._connected())
            self._is_open = True

    def close(self) -> None:
        self._is_open = False
        self._stack.close()


@dataclass(frozen=True)
class _Outcome:
    result: Any
    error: Exception | None
    node: str
    left: list[int | None]  # the size of each file that the task may have left there


@dataclass(frozen=True)
class ClusterTasks:
    """A `Cluster`. `is_private` says that Ray has only this machine."""

    config: Config | PrepareConfig
    connection: LateConnection
    terminal: Terminal
    is_private: bool
    key: str
    written: Mapping[str, Location] = field(default_factory=dict)  # by key. Else only the cache

    @property
    def shares_cache(self) -> bool:
        return self.is_private or self.config.data.cache_dir is not None

    def reading(self, key: str) -> "ClusterTasks":
        return replace(self, key=key)

    def run(
        self,
        task: Callable[[Any], _Result],
        arguments: Sequence[Any],
        leaves: Callable[[Any], list[Location]] = lambda argument: [],
    ) -> Generator[_Result, None, None]:
        self.connection.open()
        from ranking.cluster.shared_files import fetch_from

        with closing(self._outcomes(task, arguments, leaves)) as outcomes:
            for argument, outcome in zip(arguments, outcomes, strict=False):
                if outcome.error:
                    raise outcome.error
                left = dict(zip(leaves(argument), outcome.left, strict=True))
                if self.shares_cache or fetch_from(outcome.node, left):
                    yield outcome.result
                else:  # its node was lost, with what it had left
                    yield task(argument)

    def _outcomes(
        self, task: Callable[[Any], Any], arguments: Sequence[Any], leaves: Callable[[Any], Any]
    ) -> Generator[_Outcome, None, None]:
        from ray.exceptions import TaskUnschedulableError

        from ranking.cluster.capacity import wait_for_room
        from ranking.cluster.shared_files import SharedFiles
        from ranking.data.loading.ray_tasks import tasks_on_ray

        cache_dir, written = self.config.data.cache_dir, self.written
        if cache_dir is not None and not written:
            written = {"data.cache_dir": cache_location(cache_dir)}
        files = SharedFiles.of({self.key: (task, arguments)}, written, cache_dir)
        one_cpu, done = replace(self.config.cluster, num_workers=1, use_gpu=False), 0
        while done < len(arguments):
            wait_for_room(one_cpu, self.terminal.say)
            nodes = files.reach_nodes(self.terminal.status)
            # Ray runs a lost node's tasks on the others, and gives up once none of those is left.
            with suppress(TaskUnschedulableError):
                for table in tasks_on_ray(partial(_attempt, task, leaves), arguments[done:], nodes):
                    for pickled in table["outcome"]:
                        done += 1
                        yield pickle.loads(pickled.as_buffer())


def _attempt(task: Callable[[Any], Any], leaves: Callable[[Any], Any], argument: Any) -> pa.Table:
    """An error is a result, as Ray would raise whichever came soonest."""
    import ray

    result, error = None, None
    try:
        result = task(argument)
    except (RankingError, OSError) as raised:
        error = raised
    sizes = [file.info().size if file.is_local and not error else None for file in leaves(argument)]
    outcome = _Outcome(result, error, ray.get_runtime_context().get_node_id(), sizes)
    return pa.table({"outcome": pa.array([pickle.dumps(outcome)], pa.large_binary())})
