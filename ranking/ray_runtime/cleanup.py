"""Ends every process of a private Ray, also when the driver is killed."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def watchdog(daemons: set[psutil.Process], home: str) -> Iterator[None]:
    """Cleans up if this process is killed. Ray's agents would outlive it by a minute."""
    script = 'read -r _; kill -9 "$@"; rm -rf "$0"'  # the read ends when our end of the pipe closes
    ids = [str(process.pid) for process in _with_descendants(daemons)]
    with subprocess.Popen(
        ["sh", "-c", script, home, *ids],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as shell:
        try:
            yield
        finally:
            shell.kill()


def _with_descendants(daemons: set[psutil.Process]) -> set[psutil.Process]:
    processes = set(daemons)
    for daemon in daemons:
        with suppress(psutil.Error):
            processes.update(daemon.children(recursive=True))
    return processes


def shut_down(daemons: set[psutil.Process]) -> None:
    import ray

    processes = _with_descendants(daemons)
    try:
        ray.shutdown()
    finally:
        # Workers notice only after a while that their Ray has gone.
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        deadline = time.monotonic() + 2
        while any(map(_is_running, processes)) and time.monotonic() < deadline:
            time.sleep(0.01)
        psutil.wait_procs(processes, timeout=0)


def _is_running(process: psutil.Process) -> bool:
    """An orphan stays a zombie for as long as its new parent likes."""
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
