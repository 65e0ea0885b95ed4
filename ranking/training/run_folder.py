"""The files of a run, apart from its checkpoints. Only the process that started it writes them."""

import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from ranking.core.config import Config
from ranking.core.errors import ConfigError, RankingError
from ranking.core.lock import LOCK_PREFIX, Confirm, locked
from ranking.core.redaction import redacted
from ranking.core.storage import Location
from ranking.core.typed import differences, plain
from ranking.results import tensorboard
from ranking.results.report import REPORT_FILE
from ranking.training.job import Job

_HISTORY, _LOG, _MLPERF_LOG = "history.jsonl", "run.log", "mlperf.log"
_GROWING = (_HISTORY, _LOG, _MLPERF_LOG)
_SECONDS_BETWEEN_UPLOADS = 30


class RunFolder:
    _events: tensorboard.EventFile  # once the run has begun

    def __init__(self, config: Config) -> None:
        """Refuses a folder that is in use, and creates nothing yet."""
        self.location = (
            Location.of(config.run_dir) if config.run_dir else unused_folder(_title(config))
        )
        self._resumes = config.resume
        # Where the files that grow are kept. Only a local file can be appended to.
        self._growing = Path(self.location.path)
        self._confirm_lock: Confirm = lambda: None
        self._uploaded_at = time.monotonic()
        self._check_unused()

    @property
    def log_file(self) -> Path:
        return self._growing / _LOG

    @property
    def mlperf_file(self) -> Path:
        return self._growing / _MLPERF_LOG

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with locked(self.location, "run_dir") as self._confirm_lock:
            was_empty = not self._check_unused()
            try:
                with self._growing_files():
                    yield
            except ConfigError:
                # So that the corrected command is not refused for what this one left.
                if was_empty and "checkpoints" not in self._names():
                    for name in self._names():
                        (self.location / name).delete()
                raise

    def begin(self, job: Job) -> int:
        """Checks that the job continues what is here, and returns the step it starts from."""
        checkpoint = job.checkpoints.latest()
        if checkpoint:
            _check_same_run(checkpoint.manifest["run"], job)
            if checkpoint.step > job.total_steps:
                raise ConfigError(
                    f"{self.location} is at step {checkpoint.step}, past the {job.total_steps} "
                    "steps asked for. Raise trainer.epochs or trainer.max_steps."
                )
        step = checkpoint.step if checkpoint else 0
        settings = _without_secrets(plain(job.config))
        self.write(
            "config.yaml", yaml.safe_dump(settings, sort_keys=False, default_flow_style=None)
        )
        if step < job.total_steps:
            for name in ("metrics.json", REPORT_FILE):
                (self.location / name).delete()
        self.rewind_history(step, final=False)
        return step

    def write(self, name: str, text: str) -> None:
        (self.location / name).write_bytes(text.encode(errors="backslashreplace"))

    def write_json(self, name: str, values: Any) -> None:
        self.write(name, json.dumps(values, indent=2, allow_nan=False) + "\n")

    def append_history(self, event: dict[str, Any]) -> None:
        self._confirm_lock()
        with open(self._growing / _HISTORY, "a") as history:
            history.write(json.dumps(event) + "\n")
        self._events.append(event)
        if time.monotonic() - self._uploaded_at > _SECONDS_BETWEEN_UPLOADS:
            self.upload()

    def history(self) -> Iterator[dict[str, Any]]:
        with suppress(FileNotFoundError), open(self._growing / _HISTORY) as lines:
            for line in lines:
                with suppress(ValueError):  # a line that a kill cut short
                    yield json.loads(line)

    def rewind_history(self, step: int, final: bool) -> None:
        """Drops the lines that the run is about to write again."""

        def keeps(kind: str, at: int) -> bool:
            return at <= step and not (final and at == step and kind == "eval")

        kept = (json.dumps(e) + "\n" for e in self.history() if keeps(e["event"], e["step"]))
        Location.of(self._growing / _HISTORY).write_bytes("".join(kept).encode())
        self._events = tensorboard.EventFile(self._growing / tensorboard.FOLDER, keeps)
        self.upload()

    def upload(self) -> None:
        """Brings a remote folder up to date. A failure is made good by the next upload."""
        with suppress(OSError):
            self._upload()

    def _upload(self) -> None:
        self._confirm_lock()
        self._uploaded_at = time.monotonic()
        if self.location.is_local:
            return
        names = _growing_names(Location.of(self._growing))
        for name in names:
            (self.location / name).write_bytes((self._growing / name).read_bytes())
        for replaced in set(_growing_names(self.location)) - set(names):
            (self.location / replaced).delete()

    @contextmanager
    def _growing_files(self) -> Iterator[None]:
        with ExitStack() as stack:
            if not self.location.is_local:
                scratch = tempfile.TemporaryDirectory(prefix="ranking-run-")
                self._growing = Path(stack.enter_context(scratch))
                for name in _growing_names(self.location):
                    copy = Location.of(self._growing / name)
                    copy.write_bytes((self.location / name).read_bytes())
            try:
                yield
            except BaseException:
                self.upload()
                raise
            try:
                self._upload()
            except OSError as error:
                raise RankingError(f"cannot write to run_dir {self.location}: {error}.") from None

    def _names(self) -> set[str]:
        names = (child.name for child in self.location.children())
        return {name for name in names if not name.startswith(LOCK_PREFIX)}

    def _check_unused(self) -> bool:
        """Whether it holds a run, which is to be continued."""
        try:
            if self.location.exists() and not self.location.is_folder():
                raise ConfigError(f"run_dir {self.location} is a file; expected a folder.")
            names = self._names()
        except OSError as error:
            raise ConfigError(f"run_dir: cannot list {self.location}: {error}") from None
        is_run = "config.yaml" in names and bool(names & {_HISTORY, "checkpoints"})
        if names and not is_run:
            raise ConfigError(f"run_dir {self.location} holds other files. Choose an empty folder.")
        if is_run and not self._resumes:
            raise ConfigError(
                f"run_dir {self.location} already holds a run. "
                "Add resume=true to continue it, or choose another run_dir."
            )
        return is_run


def _growing_names(folder: Location) -> list[str]:
    events = (folder / tensorboard.FOLDER).children()
    return [
        *(file.name for file in folder.children() if file.name in _GROWING),
        *(
            f"{tensorboard.FOLDER}/{file.name}"
            for file in events
            if tensorboard.is_event_file(file)
        ),
    ]


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_secrets(inner) for inner in value]
    return redacted(value) if isinstance(value, str) else value


def _title(config: Config) -> str:
    return f"{config.model.title}-{config.framework}"


def unused_folder(title: str) -> Location:
    name = f"runs/{time.strftime('%Y%m%d-%H%M%S')}-{title}"
    names = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(location for location in map(Location.of, names) if not location.exists())


def _check_same_run(stored: dict[str, Any], job: Job) -> None:
    changes = [
        f"  {key.replace('encoding.', 'features.')}: was {before}, is now {now}"
        for key, before, now in differences(stored, job.identity())
    ]
    if changes:
        raise ConfigError(
            f"resume=true cannot continue {job.run_dir}, as these differ:\n"
            + "\n".join(changes)
            + "\nRepeat the settings in its config.yaml, or choose another run_dir."
        )
