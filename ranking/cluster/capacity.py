"""Refuses workers that a cluster can never hold, and waits a limited time for the others."""

import time
from collections.abc import Callable
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from ranking.core.config.settings import ClusterConfig
from ranking.core.errors import ConfigError, RankingError
from ranking.ray_runtime.cluster_facts import max_resources

# Ray's CPUs are only bookkeeping. A worker needs one, and leaves the rest of it to its readers.
WORKER_CPUS = 0.75
# Ray takes a moment to see that resources are free.
_QUIET_SECONDS = 5


def placement_strategy(cluster: ClusterConfig) -> Any:
    """CPU workers want whole machines, and GPU workers the fast links within one."""
    return "PACK" if cluster.use_gpu else "SPREAD"


def refuse_if_too_small(cluster: ClusterConfig) -> None:
    limits = max_resources()
    for name, needed in _needs(cluster).items():
        if limits is not None and limits.get(name, 0) < needed:
            or_cpus = ", or set cluster.use_gpu=false" if name == "GPU" else ""
            raise ConfigError(
                f"cluster.num_workers={cluster.num_workers} needs {_count(needed, name)}, and the "
                f"cluster has at most {limits.get(name, 0):g}. Add nodes, use fewer workers"
                f"{or_cpus}."
            )


def wait_for_room(
    cluster: ClusterConfig, say: Callable[[str], None], check: Callable[[], None] = lambda: None
) -> None:
    """Returns once workers and readers fit together. `check` may raise to end the wait."""
    # While it is pending, the group is also what asks an autoscaler for nodes.
    bundle = dict.fromkeys(_needs(cluster), 1.0)
    group = placement_group([bundle] * cluster.num_workers, placement_strategy(cluster))
    began, said = time.monotonic(), ""
    try:
        while not group.wait(1):
            check()
            waited = time.monotonic() - began
            if waited < _QUIET_SECONDS:
                continue
            reason = _shortage(cluster)
            if waited > cluster.wait_seconds:
                raise RankingError(
                    f"gave up after cluster.wait_seconds={cluster.wait_seconds}: "
                    f"{reason or 'no nodes have that much free together'}.\n"
                    "Add or free nodes, lower cluster.num_workers, or raise cluster.wait_seconds."
                )
            if reason and reason != said:
                say(f"Waiting up to {cluster.wait_seconds - waited:.0f} s: {reason}")
                said = reason
    finally:
        remove_placement_group(group)


def _needs(cluster: ClusterConfig) -> dict[str, int]:
    return dict.fromkeys(("GPU", "CPU") if cluster.use_gpu else ("CPU",), cluster.num_workers)


def _shortage(cluster: ClusterConfig) -> str:
    present, free = ray.cluster_resources(), ray.available_resources()
    return " and ".join(
        f"{_count(needed, name)} needed, {int(free.get(name, 0))} free of {present.get(name, 0):g}"
        for name, needed in _needs(cluster).items()
        if free.get(name, 0) < needed
    )


def _count(number: int, name: str) -> str:
    return f"{number} {name}s" if number > 1 else f"{number} {name}"
