"""What a joined cluster knows of itself, and has no public call for."""

import json
import os
from typing import Any


def max_resources() -> dict[str, float] | None:
    """The most CPUs and GPUs that the cluster can grow to, where that is known."""
    import ray
    from ray._private.state import state

    present = ray.cluster_resources()
    if most := state.get_max_resources_from_cluster_config():
        return {name: max(most.get(name, 0), present.get(name, 0)) for name in ("CPU", "GPU")}
    # The older autoscaler publishes no limits, but whatever launches nodes for it labels them.
    is_managed = any("ray.io/node-group" in node["Labels"] for node in ray.nodes())
    return None if is_managed else present


def job_runtime_env() -> dict[str, Any]:
    """That of the Ray job which this process runs in, if any. It is known before `ray.init`."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    return job.get("runtime_env") or {}
