"""Imports what every Ray worker would, and forks for each that `sitecustomize.py` hands over.

Neither our package nor a framework is among those, so each worker still finds and loads its own.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
from contextlib import suppress

import numpy as np
import psutil

LIBRARIES = ("numba", "pandas", "pyarrow.parquet", "ray.data", "ray.train")


def serve(listener, raylet):
    """Returns only in a fork, with its connection."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener.settimeout(0.5)
    with suppress(psutil.NoSuchProcess):
        while raylet.status() != psutil.STATUS_ZOMBIE:
            with suppress(TimeoutError):
                connection, _ = listener.accept()
                if not os.fork():
                    return connection
                connection.close()
    for worker in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    os._exit(0)


def become_worker(connection):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # Ray ends a worker's whole group
    np.random.seed()
    for number, stream in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    with connection.makefile() as lines:
        sys.argv, path, variables, folder = json.loads(lines.readline())
    os.set_inheritable(connection.detach(), True)  # it closes as the worker ends, past any exec
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
    os.chdir(folder)
    ray_own = [entry for entry in sys.path if "thirdparty_files" in entry]
    sys.path[:] = [*ray_own, os.path.dirname(sys.argv[0]), *path]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    raylet = psutil.Process(int(sys.argv[2]))
    gc.set_threshold(50_000)
    for library in LIBRARIES:
        importlib.import_module(library)
    from ray._raylet import setproctitle

    setproctitle("fork server")  # its first call needs the environment as the process got it
    gc.freeze()
    with socket.socket(fileno=int(sys.argv[1])) as listener:
        connection = serve(listener, raylet)
    become_worker(connection)
