"""The process that talks to one tracker, started with the arguments of `main`.

It follows the updates in a file. Standard input says how the run ended, and standard output
takes one complaint. Here a library may hang, print, set signal handlers and keep global state.
"""

import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar, cast, get_args

import filelock
import psutil

from ranking.core.redaction import without_credentials
from ranking.results.trackers.updates import Opening, Outcome, Point, TrackedRun, Update

_Result = TypeVar("_Result")

MOST_SECONDS_AT_END = 60
_SECONDS_UNTIL_SLOW = 30
_SECONDS_BETWEEN_BATCHES = 1
_MOST_SECONDS_BETWEEN_TRIES = 60
_UPDATES_IN_BATCH = 500
_KINDS = {kind.__name__: kind for kind in get_args(Update)}


class Sender:
    def __init__(self, tracker: str, spool: IO[bytes], complaints: IO[bytes]) -> None:
        self._tracker, self._spool, self._complaints = tracker, spool, complaints
        self._first_complaint = threading.Lock()
        self._ended = threading.Event()
        self._outcome: Outcome = "failed"

    def send_all(self, tracked_run: Callable[[Opening], TrackedRun]) -> None:
        groups = (list(same) for batch in self._batches() for _, same in groupby(batch, type))
        opening = next(groups, [None])[0]
        if not isinstance(opening, Opening):  # the run never began
            return
        with _after_earlier_senders(f"{self._tracker}-{opening.id}"):
            run = self._persistently(tracked_run, opening)
            for updates in groups:
                if isinstance(updates[0], Point):
                    self._persistently(run.log, updates)
                else:
                    self._persistently(run.conclude, updates[0])
            run.end(self._outcome)

    def end(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._ended.set()

    def complain(self, reason: str) -> None:
        """Once, so that the pipe never fills."""
        if self._first_complaint.acquire(blocking=False):
            with suppress(BrokenPipeError):
                self._complaints.write(reason.encode(errors="replace"))

    def _batches(self) -> Iterator[list[Update]]:
        while True:
            has_ended = self._ended.is_set()  # then every update is in the file
            batch: list[Update] = []
            while len(batch) < _UPDATES_IN_BATCH and (update := self._next_update()):
                batch.append(update)
            yield batch
            if len(batch) < _UPDATES_IN_BATCH:
                if has_ended:
                    return
                self._ended.wait(_SECONDS_BETWEEN_BATCHES)

    def _next_update(self) -> Update | None:
        line = self._spool.readline()
        if not line.endswith(b"\n"):  # its rest is yet to be written
            self._spool.seek(-len(line), os.SEEK_CUR)
            return None
        kind, fields = json.loads(line)
        return _KINDS[kind](**fields)

    def _persistently(self, send: Callable[[Any], _Result], update: Any) -> _Result:
        """A tracker that comes back gets all that it missed. After the end, it has one try."""
        pause = 1
        while True:
            is_last_try = self._ended.is_set()
            slow = f"no answer in {_SECONDS_UNTIL_SLOW} seconds"
            timer = threading.Timer(_SECONDS_UNTIL_SLOW, self.complain, [slow])
            timer.start()
            try:
                return send(update)
            except Exception as error:
                self.complain(_reason_for(error))
                if is_last_try:
                    raise
            finally:
                timer.cancel()
            self._ended.wait(pause)
            pause = min(2 * pause, _MOST_SECONDS_BETWEEN_TRIES)


@contextmanager
def _after_earlier_senders(name: str) -> Iterator[None]:
    """That of a killed run may still be at work, and would mark its resume as failed."""
    file = Path(tempfile.gettempdir(), f"ranking-{os.getuid()}-{name}.lock")
    with filelock.FileLock(file):
        try:
            yield
        finally:
            file.unlink(missing_ok=True)


def _reason_for(error: BaseException) -> str:
    """The system's own words if it had any, such as "Connection refused"."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.strerror and not cause.filename:
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    text = without_credentials(str(error), os.environ).strip().partition("\n")[0]
    return text[:200] or type(error).__name__


def _tracked_run(tracker: str) -> type[TrackedRun]:
    """The libraries read these variables as they are imported."""
    if tracker == "mlflow":
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from ranking.results.trackers.mlflow_run import MlflowRun

        return MlflowRun
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    from ranking.results.trackers.wandb_run import WandbRun

    return WandbRun


def _end_with_the_run(sender: Sender, patience: float) -> None:
    """Only idle time counts, as a busy machine is slow to load a library or to make a store."""
    sender.end(cast(Outcome, sys.stdin.readline().strip() or "failed"))  # nothing, after a kill
    deadline, idle, tick = time.monotonic() + MOST_SECONDS_AT_END, 0.0, 0.25
    while idle < patience and time.monotonic() < deadline:
        used = time.process_time()
        time.sleep(tick)
        if time.process_time() - used < tick / 20:
            idle += tick
    sender.complain("it did not answer in time at the end")
    _exit()


def _exit() -> NoReturn:
    """Without the libraries' exit handlers, which wait for their servers."""
    for helper in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            helper.kill()
    os._exit(0)


def main(tracker: str, spool_descriptor: str, patience: str) -> None:
    with open(int(spool_descriptor), "rb") as spool, open(os.dup(1), "wb", 0) as complaints:
        os.dup2(2, 1)
        sender = Sender(tracker, spool, complaints)
        threading.Thread(target=_end_with_the_run, args=[sender, float(patience)]).start()
        try:
            sender.send_all(_tracked_run(tracker))
        except BaseException as error:
            sender.complain(_reason_for(error))
        _exit()


if __name__ == "__main__":
    main(*sys.argv[1:])
