"""The files of a run, apart from its checkpoints. Only the process that started it writes them."""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from ranking.core.checkpoint.files import Checkpoints
from ranking.core.config.settings import Config
from ranking.core.errors import ConfigError, DataError, RankingError
from ranking.core.system.lock import LOCK_PREFIX, Confirm, locked
from ranking.core.system.outputs import RUN_FILES, Output, delete_ours
from ranking.core.system.storage import Location
from ranking.results import tensorboard
from ranking.results.report import REPORT_FILE
from ranking.training.job import Job
from ranking.training.stored_config import CONFIG_FILE, config_text, holds_run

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
        self._has_begun = False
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
            except (ConfigError, DataError) as error:
                # So that the corrected command is not refused for what this one left.
                is_refused = isinstance(error, ConfigError) or not self._has_begun
                if is_refused and was_empty and not (self.location / "checkpoints").exists():
                    delete_ours(self.location / tensorboard.FOLDER, tensorboard.is_event_file)
                    delete_ours(self.location, lambda file: file.name in RUN_FILES)
                raise

    def claim_for(self, job: Job) -> None:
        """Makes a new folder a run's, which a resume can start again."""
        if not (self.location / CONFIG_FILE).exists():
            self.write(CONFIG_FILE, config_text(job.config))

    def begin(self, job: Job, step: int, files: Mapping[str, str]) -> None:
        """Once the workers have loaded the model. Until then, nothing of a run is changed."""
        self._has_begun = True
        if step < job.total_steps:
            for name in ("metrics.json", REPORT_FILE):
                (self.location / name).delete()
        for child in self.location.children():
            if child.drafted_name in RUN_FILES:
                child.delete()
        for name, text in {CONFIG_FILE: config_text(job.config), **files}.items():
            self.write(name, text)

    def write(self, name: str, text: str) -> None:
        (self.location / name).write_bytes(text.encode(errors="backslashreplace"))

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
            log_size = self.log_file.stat().st_size if self.log_file.exists() else None
            try:
                yield
            except BaseException as error:
                if self._has_begun or not isinstance(error, ConfigError | DataError):
                    self.upload()
                elif log_size is None:  # a command that is refused changes nothing
                    self.log_file.unlink(missing_ok=True)
                else:
                    os.truncate(self.log_file, log_size)
                raise
            try:
                self._upload()
            except OSError as error:
                raise RankingError(f"cannot write to run_dir {self.location}: {error}.") from None

    def _check_unused(self) -> bool:
        """Whether it holds a run, which is to be continued."""
        is_run = holds_run(self.location) or _has_checkpoint(self.location)
        Output.folder(
            "run_dir", self.location, lambda file: is_run or file.name.startswith(LOCK_PREFIX)
        )
        if is_run and not self._resumes:
            raise ConfigError(
                f"run_dir {self.location} already holds a run. "
                "Add resume=true to continue it, or choose another run_dir."
            )
        return is_run


def _has_checkpoint(folder: Location) -> bool:
    """Then a resume writes a damaged config.yaml anew."""
    with suppress(OSError, DataError):
        return Checkpoints(folder / "checkpoints").latest() is not None
    return False


def json_text(values: Any) -> str:
    return json.dumps(values, indent=2, allow_nan=False) + "\n"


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


def _title(config: Config) -> str:
    return f"{config.model.title}-{config.framework}"


def unused_folder(title: str) -> Location:
    name = f"runs/{time.strftime('%Y%m%d-%H%M%S')}-{title}"
    names = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(location for location in map(Location.of, names) if not location.exists())
