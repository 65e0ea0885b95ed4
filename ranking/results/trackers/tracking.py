"""The driver's side, which imports no tracker's library and never waits for one while it trains.

Updates are appended to a nameless file, which the tracker's process reads at its own pace.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from ranking.console.terminal import Terminal
from ranking.core.config.applicable import applicable_settings
from ranking.core.config.settings import Config
from ranking.core.config.typed import flatten, with_texts
from ranking.core.errors import ConfigError, StoppedError
from ranking.core.redaction import redacted
from ranking.core.system.storage import Location
from ranking.results.tensorboard import scalars_of
from ranking.results.trackers import sender
from ranking.results.trackers.updates import Opening, Outcome, Point, Results, Update

ID_FILE = "tracking_id.txt"
_SECONDS_OF_PATIENCE = 10  # with a tracker that is behind when the run ends
_PACKAGES = {"mlflow": "mlflow-skinny alembic sqlalchemy", "wandb": "wandb"}


def check_trackers(config: Config) -> None:
    for name in config.trackers:
        found = importlib.util.find_spec(name)
        if not (found and found.origin):  # W&B's own `wandb/` folder is found too
            raise ConfigError(
                f"trackers: {name} is not installed. It comes with the {name} extra.\n"
                f"Run `pip install {_PACKAGES[name]}`, or take it out of trackers."
            )


class _Channel:
    """To one tracker's process."""

    def __init__(self, tracker: str, warn: Callable[[str], None]) -> None:
        self._tracker, self._warn = tracker, warn
        self._has_warned = False
        self._process: subprocess.Popen[bytes] | None = None

    def open(self, stack: ExitStack) -> None:
        with self._trouble_as_warning(), tempfile.NamedTemporaryFile() as spool:
            self._spool = stack.enter_context(open(spool.name, "ab", buffering=0))  # noqa: SIM115
            arguments = map(str, (self._tracker, spool.fileno(), _SECONDS_OF_PATIENCE))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", sender.__name__, *arguments],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                pass_fds=[spool.fileno()],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # the libraries' chatter may hold credentials
                start_new_session=True,  # so that it outlives Ctrl-C, and can report it
            )
            assert self._process.stdin and self._process.stdout
            self._outcome = stack.enter_context(self._process.stdin)
            self._complaints = stack.enter_context(self._process.stdout)
            os.set_blocking(self._complaints.fileno(), False)

    def send(self, update: Update) -> None:
        if self._process:
            with self._trouble_as_warning():
                self._spool.write(f"{json.dumps([type(update).__name__, vars(update)])}\n".encode())
            self._listen(self._process)

    def end(self, outcome: Outcome) -> None:
        if self._process:
            with suppress(BrokenPipeError):
                self._outcome.write(f"{outcome}\n".encode())

    def wait(self) -> None:
        if self._process:
            with suppress(subprocess.TimeoutExpired):  # it gives up by itself before then
                self._process.wait(sender.MOST_SECONDS_AT_END + 5)
            self.kill()
            self._listen(self._process)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def _listen(self, process: "subprocess.Popen[bytes]") -> None:
        status = process.poll()
        if complaint := self._complaints.read():
            self._warn_once(complaint.decode(errors="replace"))
        elif status:
            self._warn_once(f"its process ended with status {status}")

    @contextmanager
    def _trouble_as_warning(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._warn_once(str(error))

    def _warn_once(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(
                f"{self._tracker} may not get all of this run: {reason.rstrip('.')}.\n"
                "Training is not affected. A later resume=true sends what is missing."
            )


class Trackers:
    def __init__(self, channels: list[_Channel]) -> None:
        self._channels = channels
        self.has_begun = False

    def begin(
        self, run_dir: Location, config: Config, history: Iterable[Mapping[str, Any]]
    ) -> None:
        """Opens the tracked run of this folder, and offers it the history so far."""
        if not self._channels or self.has_begun:
            return
        self.has_begun = True
        settings = applicable_settings(config) | {"run_dir": str(run_dir)}
        del settings["resume"], settings["trackers"]
        is_of_sweep = run_dir.name.isdecimal()
        name = f"{run_dir.parent.name}/{run_dir.name}" if is_of_sweep else run_dir.name
        self._send(Opening(_tracking_id(run_dir), name, with_texts(settings, redacted)))
        for line in history:
            self.append(line, is_earlier=True)

    def append(self, line: Mapping[str, Any], is_earlier: bool = False) -> None:
        """Adds a line of the history."""
        self._send(Point(line["step"], scalars_of(line), time.time(), is_earlier))

    def conclude(self, metrics: Mapping[str, Any], report: str) -> None:
        final = {
            f"final/{key.replace('.', '/')}": value
            for key, value in flatten(metrics).items()
            if value is not None
        }
        self._send(Results(metrics["train"]["steps"], with_texts(final, redacted), report))

    def _send(self, update: Update) -> None:
        for channel in self._channels:
            channel.send(update)


@contextmanager
def open_trackers(config: Config, terminal: Terminal) -> Iterator[Trackers]:
    """Their libraries load meanwhile. A run that never begins leaves nothing with them."""
    channels = [_Channel(name, terminal.warn) for name in dict.fromkeys(config.trackers)]
    trackers = Trackers(channels)
    outcome: Outcome = "failed"
    with ExitStack() as stack:
        try:
            for channel in channels:
                channel.open(stack)
            yield trackers
            outcome = "finished"
        except (StoppedError, KeyboardInterrupt):
            outcome = "stopped"
            raise
        finally:
            for channel in channels:  # all first, so that the waits overlap
                channel.end(outcome)
            for channel in channels:
                if trackers.has_begun:
                    terminal.status("Sending the rest to the trackers")
                    channel.wait()
                else:
                    channel.kill()


def _tracking_id(run_dir: Location) -> str:
    file = run_dir / ID_FILE
    if file.exists() and (stored := file.read_bytes().strip()).isalnum():
        return stored.decode()
    file.write_bytes(f"{(new := uuid.uuid4().hex)}\n".encode())
    return new
