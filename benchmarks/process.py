"""A contender in a process of its own, which is idle between the requests that it gets."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.case import BenchmarkError, Case, Contender, Setting, Timed, Work, find_cases

_ROOT = Path(__file__).parents[1]
_EXIT_SECONDS = 30
_THREAD_COUNTS = (
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)


@contextmanager
def contender_process(
    case: Case, contender: Contender, setting: Setting
) -> Iterator[Callable[[str], Any]]:
    """Gives a function that asks for "values", a "run" or "figures"."""
    ours, theirs = socket.socketpair()
    with tempfile.TemporaryFile() as log, Connection(ours.detach()) as connection:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                env=_environment(case, contender),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
            )

        def ask(request: str) -> Any:
            try:
                connection.send(request)
                return connection.recv()
            except (EOFError, OSError):
                _end(process)
                log.seek(0)
                tail = log.read()[-4000:].decode(errors="replace")
                raise BenchmarkError(f"{case.name}: {contender.name} failed:\n{tail}") from None

        try:
            connection.send((case.name, contender.name, setting))
            yield ask
        finally:
            connection.close()
            _end(process)


def _end(process: "subprocess.Popen[bytes]") -> None:
    for signal_number in (signal.SIGINT, signal.SIGKILL):
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS)
        process.send_signal(signal_number)  # which does nothing once it has ended
    process.wait()


def _environment(case: Case, contender: Contender) -> dict[str, str]:
    variables = dict(os.environ)
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_ROOT), os.getenv("PYTHONPATH")]))
    if contender.uses_peers:
        variables = peers.environment(variables)
    if case.per_core:
        variables |= dict.fromkeys(_THREAD_COUNTS, "1")
    return variables | dict(contender.environment)


def _cpu_seconds() -> float:
    """Of all threads, and of the child processes that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _timed(work: Work, clock: Callable[[], float]) -> Timed:
    start = clock()
    result = work.run()
    return result if isinstance(result, Timed) else Timed(result, clock() - start)


def _serve(connection: Connection) -> None:
    case_name, name, setting = connection.recv()
    case = next(case for case in find_cases(case_name) if case.name == case_name)
    contender = next(each for each in case.contenders if each.name == name)
    if case.per_core and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with contextmanager(contender.start)(setting) as work:
        while True:
            try:
                request = connection.recv()
            except EOFError:
                return
            if request == "run":
                connection.send(_timed(work, _cpu_seconds if case.per_core else time.perf_counter))
            elif request == "values":
                connection.send(dict(work.values()) if work.values else None)
            else:
                connection.send({name: float(value) for name, value in work.figures().items()})


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)  # or a crash would go unseen while a child lives
    _serve(Connection(int(sys.argv[1])))
