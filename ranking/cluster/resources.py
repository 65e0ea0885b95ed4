"""Refuses a job that this machine cannot run, before Ray starts."""

import importlib.util
import os
import sys

from ranking.core.config.settings import ClusterConfig, Config, PrepareConfig
from ranking.core.errors import ConfigError
from ranking.core.system.machine import gpu_count

_MODULES = {"torch": ("torch",), "keras": ("tensorflow", "tf_keras")}


def cluster_address(cluster: ClusterConfig) -> str | None:
    """The running cluster to join. `ray job submit` gives it in RAY_ADDRESS."""
    address = cluster.address or os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def runs_here(config: Config | PrepareConfig) -> bool:
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return not config.cluster.num_workers or not (is_connected or cluster_address(config.cluster))


def check_machine(config: Config) -> None:
    for module in _MODULES[config.framework]:
        if importlib.util.find_spec(module) is None:
            raise ConfigError(f"framework={config.framework} needs {module}. Install it.")
    wanted = max(1, config.cluster.num_workers)
    if config.cluster.use_gpu and runs_here(config) and (found := gpu_count()) < wanted:
        raise ConfigError(
            f"cluster.use_gpu=true needs {wanted} GPU{'s' * (wanted > 1)}, one for each worker, "
            f"and this machine has {found}. Set cluster.use_gpu=false, or use fewer workers."
        )
