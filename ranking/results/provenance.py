"""What made a run, beyond its settings: the code, and the content of its files."""

import functools
import hashlib
import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import ranking
from ranking.core.config.settings import Config
from ranking.core.config.users_code import import_target, source_of
from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.results.git import repositories_of

PROVENANCE_FILE = "provenance.json"


@dataclass(frozen=True)
class Code:
    first_step: int  # the steps before it were trained by other code
    version: str
    git: list[dict[str, Any]]
    model_file: str | None  # the copy, within the run's folder, and named for its checksum


@dataclass(frozen=True)
class Provenance:
    """It is empty for a run of a release that kept none."""

    code: list[Code] = field(default_factory=list)
    data_checksums: dict[str, str] = field(default_factory=dict)  # by split that has files

    @staticmethod
    def read(run_dir: Location) -> "Provenance":
        file = run_dir / PROVENANCE_FILE
        if not file.exists():
            return Provenance()
        try:
            stored = json.loads(file.read_bytes())
            code = [Code(**entry) for entry in stored["code"]]
            return Provenance(code, dict(stored["data_checksums"]))
        except (ValueError, TypeError, KeyError):
            raise DataError(f"{file} is damaged.\nRestore it, or delete it.") from None


class Recorder:
    """Looks at the code before the workers start, and writes once they say from which step."""

    def __init__(
        self, run_dir: Location, config: Config, data_checksums: Mapping[str, str]
    ) -> None:
        self._run_dir, self._earlier = run_dir, Provenance.read(run_dir).code
        places, self._copies = [Path(), *source_of("ranking")], {}
        if model := _model_source(config):
            file, content = model
            if "site-packages" not in file.parts:
                places.insert(0, file)
            self._copies[f"code/{hashlib.sha256(content).hexdigest()[:12]}/{file.name}"] = content
        copy = next(iter(self._copies), None)
        self._code = Code(0, ranking.__version__, repositories_of(places), copy)
        self._data_checksums = dict(data_checksums)

    def write(self, step: int) -> None:
        """A resume adds its code if that differs, and drops the code of steps that were lost."""
        code = [earlier for earlier in self._earlier if earlier.first_step < step]
        if not code or replace(code[-1], first_step=0) != self._code:
            code.append(replace(self._code, first_step=step))
        for name, content in self._copies.items():
            (self._run_dir / name).write_bytes(content)
        record = asdict(Provenance(code, self._data_checksums))
        (self._run_dir / PROVENANCE_FILE).write_bytes(f"{json.dumps(record, indent=2)}\n".encode())


def _model_source(config: Config) -> tuple[Path, bytes] | None:
    """Of the file that defines the class. One from a notebook has none."""
    if config.model._target_:
        cls = import_target(config.model._target_, "model._target_")
        with suppress(OSError, TypeError):
            file = Path(inspect.getfile(cls))
            first = _as_first_seen(cls, file)
            # Ray's workers import the file anew. This process keeps its class through an edit.
            return file, file.read_bytes() if config.cluster.num_workers else first
    return None


@functools.cache
def _as_first_seen(cls: type, file: Path) -> bytes:
    return file.read_bytes()
