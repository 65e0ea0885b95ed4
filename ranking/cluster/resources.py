"""Refuses a job that this machine cannot run, before Ray starts."""

import importlib.util
import os
import sys

from ranking.core.config.settings import ClusterConfig, Config, PrepareConfig
from ranking.core.errors import ConfigError
from ranking.core.system.machine import gpu_count, memory_bytes

_MODULES = {"torch": ("torch",), "keras": ("tensorflow", "tf_keras")}
_WORKER_MIB = 256  # less than a process takes for either framework alone


def cluster_address(cluster: ClusterConfig) -> str | None:
    """The running cluster to join. `ray job submit` gives it in RAY_ADDRESS."""
    address = cluster.address or os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def runs_here(config: Config | PrepareConfig, has_private_ray: bool = False) -> bool:
    """`has_private_ray`: the Ray that is running was started for an earlier run of a sweep."""
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    joins_cluster = cluster_address(config.cluster) or (is_connected and not has_private_ray)
    return not (config.cluster.num_workers and joins_cluster)


def workers_here(config: Config, has_private_ray: bool = False) -> int:
    """How many share this machine. A run in process is one, and one on a joined cluster none."""
    return max(1, config.cluster.num_workers) if runs_here(config, has_private_ray) else 0


def check_machine(config: Config) -> None:
    for module in _MODULES[config.framework]:
        if importlib.util.find_spec(module) is None:
            raise ConfigError(f"framework={config.framework} needs {module}. Install it.")
    wanted = workers_here(config)
    if wanted > max(1, most := memory_bytes() // (_WORKER_MIB << 20)):
        raise ConfigError(
            f"cluster.num_workers is {wanted:,}; the limit on this machine is {most:,}, as each "
            f"takes {_WORKER_MIB} MiB or more. Lower it, or join a cluster with cluster.address."
        )
    if config.cluster.use_gpu and wanted and (found := gpu_count()) < wanted:
        gpus = f"{wanted} GPUs" if wanted > 1 else "1 GPU"
        raise ConfigError(
            f"cluster.use_gpu=true needs {gpus}, one for each worker, "
            f"and this machine has {found}. Set cluster.use_gpu=false, or use fewer workers."
        )
