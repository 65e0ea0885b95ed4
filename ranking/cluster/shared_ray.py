"""One start of Ray for several runs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from ranking.cluster.connection import connected
from ranking.cluster.resources import cluster_address, runs_here
from ranking.core.config.settings import Config
from ranking.core.config.users_code import named_code
from ranking.core.system.machine import usable_cores
from ranking.ray_runtime.worker_logs import worker_logs_muted


class SharedRay:
    """Connects when a run first needs Ray, and again only for a run that this Ray cannot hold."""

    def __init__(self, outlives_run: bool = True) -> None:
        self._outlives_run = outlives_run
        self._connection = ExitStack()
        self._between_runs = ExitStack()
        self._made_for: Config | None = None
        self.is_private = False

    @contextmanager
    def connected(self, config: Config, status: Callable[[str], None]) -> Iterator[None]:
        self._between_runs.close()
        if not self._serves(config):
            self.close()
            is_private = runs_here(config)
            status("Starting Ray" if is_private else "Joining the cluster")
            self._connection.enter_context(connected(config.cluster, *_users_code(config)))
            self._made_for, self.is_private = config, is_private
        try:
            yield
        finally:
            if self._outlives_run:  # and no run redirects Ray's output to its log
                self._between_runs.enter_context(worker_logs_muted())
            else:
                self.close()

    def close(self) -> None:
        self._made_for, self.is_private = None, False
        with self._between_runs:
            self._connection.close()

    def _serves(self, config: Config) -> bool:
        before = self._made_for
        if before is None or cluster_address(before.cluster) != cluster_address(config.cluster):
            return False
        if self.is_private:
            return config.cluster.num_workers <= max(before.cluster.num_workers, usable_cores())
        return _users_code(before) == _users_code(config)  # which a cluster is sent on joining


def _users_code(config: Config) -> tuple[str, ...]:
    return tuple(named_code(config).values())
