"""A one-machine Ray that listens on loopback only, contacts no one, and leaves nothing running."""

import atexit
import os
import secrets
import shutil
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import psutil

from ranking.core.system.machine import usable_cores
from ranking.ray_runtime.auto_start import forbid_auto_start
from ranking.ray_runtime.cleanup import shut_down, watchdog
from ranking.ray_runtime.patches import environment, replaced

_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: bind to 127.0.0.1 everywhere
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_worker_niceness": "0",
    # Fewer processes to start: those that Ray starts ahead lack our environment and go unused.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",  # which is how late the end of a run is noticed
    "RAY_enable_metrics_collection": "0",  # there is no dashboard to show them
}
# Ray keeps the first token that a process loads, so every Ray started here must use the same one.
_TOKEN = secrets.token_hex(32)
# Ray's CPUs are only bookkeeping. A trainer's workers reserve theirs for the whole run, so reading
# needs others: one for the training rows, and one for the evaluation rows.
_MIN_TRAINER_CPUS, _DATA_CPUS = 4, 2
_private_nodes: set[str] = set()


@contextmanager
def private_ray(min_cpus: int = 1, *, is_lean: bool = True) -> Iterator[None]:
    """Starts Ray, and stops it and all its processes when the block ends.

    Unless `is_lean`, it has all of Ray's own processes, as the benchmark's peers do.
    """
    others = set(psutil.Process().children(recursive=True))
    with ExitStack() as stack:
        stack.enter_context(environment(_PRIVATE | _token()))
        import ray
        from ray._private import ray_constants

        # Read at import, which may have happened already.
        stack.enter_context(replaced(ray_constants, ENABLE_RAY_CLUSTER=False))

        # Ray asks the cloud providers' metadata servers where it runs, even with statistics off,
        # unless it finds this file. Its daemons get a home with one; workers keep the user's.
        home = tempfile.mkdtemp(prefix="ranking-ray-")
        stack.callback(shutil.rmtree, home, ignore_errors=True)
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        user = {"HOME": str(Path.home())}
        started: set[psutil.Process] = set()
        stack.callback(shut_down, started)
        try:
            with (
                environment({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}),
                _lean_start() if is_lean else nullcontext(),
            ):
                ray.init(
                    address="local",
                    num_cpus=max(min_cpus, usable_cores()),
                    resources={"TPU": 0},  # finding one would also ask a metadata server
                    include_dashboard=False,
                    runtime_env={"env_vars": user},
                )
        finally:
            started.update(set(psutil.Process().children()) - others)
        stack.enter_context(watchdog(started, home))
        _private_nodes.add(ray.get_runtime_context().get_node_id())
        yield


def is_on_private_ray() -> bool:
    """Whether the running Ray was started here, and so ends with this process."""
    import ray

    return ray.get_runtime_context().get_node_id() in _private_nodes


def ensure_ray() -> None:
    """For library calls: keeps the caller's Ray, joins RAY_ADDRESS, or starts a private one."""
    import ray

    if ray.is_initialized():
        return
    if os.environ.get("RAY_ADDRESS", "local") not in ("", "local"):
        ray.init()
        return
    stack = ExitStack()
    stack.enter_context(private_ray(max(usable_cores(), _MIN_TRAINER_CPUS) + _DATA_CPUS))
    atexit.register(stack.close)
    atexit.register(forbid_auto_start)  # first, as Ray Data's threads may still be at work
    from ranking.ray_runtime.users_trainers import fitted_trainers  # it imports Ray

    stack.enter_context(fitted_trainers())


@contextmanager
def _lean_start() -> Iterator[None]:
    """Saves seconds: one machine needs no autoscaler, and the dashboard would only keep counts."""
    from ray._private import node, ray_constants

    def skip_dashboard(head: Any, **_: Any) -> None:
        head._webui_url = ""

    script = str(Path(__file__).with_name("start_worker.py"))
    with (
        replaced(node.Node, start_api_server=skip_dashboard, start_monitor=lambda head: None),
        replaced(ray_constants, SETUP_WORKER_FILENAME=script),
    ):
        yield


def _token() -> dict[str, str]:
    if os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}:
        return {}
    stored = Path.home() / ".ray" / "auth_token"
    return {"RAY_AUTH_TOKEN_PATH": str(stored)} if stored.exists() else {"RAY_AUTH_TOKEN": _TOKEN}
