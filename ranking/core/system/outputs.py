"""The one guard of what commands write: nothing is replaced or deleted that they did not write."""

import json
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ranking.core.errors import ConfigError
from ranking.core.system.storage import Location

IsOurs = Callable[[Location], bool]

RUN_FILES = (
    *("config.yaml", "metrics.json", "data.json", "history.jsonl", "scores.safetensors"),
    *("report.html", "run.log", "mlperf.log", "skipped_rows.txt", "checkpoints"),
    *("provenance.json", "code", "tracking_id.txt"),
)
# What such a folder holds or will hold, and the files by which it is known.
_RESERVED = (
    ("the run", RUN_FILES, ("config.yaml", "history.jsonl")),
    ("the prepared data", ("manifest.json", "_scan", "train", "eval"), ("manifest.json", "_scan")),
)
_MOST_JSON_BYTES = 256 << 20


@dataclass(frozen=True)
class Output:
    """A file or a folder that a setting names."""

    key: str
    location: Location

    @staticmethod
    def file(
        key: str, path: str | Location, is_ours: IsOurs, inputs: Iterable[Location] = ()
    ) -> "Output":
        """It may replace an empty file, or one that `is_ours`: the command's earlier output."""
        named = path if isinstance(path, Location) else Location.of(path)
        if _is_stream(named):
            return Output(key, named)
        target = _unreserved(key, named)
        if target.is_folder():
            raise ConfigError(f"{key} {named} is a folder. Name a file.")
        if target in (file.stored_in.resolved() for file in inputs):
            raise ConfigError(f"{key} {named} is also input. Name a new file.")
        if target.info().size and not is_ours(target):
            raise ConfigError(
                f"{key} {named} exists, and is not an earlier output of this command. "
                "Choose another name, or delete it."
            )
        return Output(key, target)

    @staticmethod
    def folder(key: str, named: Location, is_ours: IsOurs = lambda file: False) -> "Output":
        """It may hold only what `is_ours`, and drafts."""
        try:
            _unreserved(key, named)
            if named.exists() and not named.is_folder():
                raise ConfigError(f"{key} {named} is a file; expected a folder.")
            others = [c for c in named.children() if not (c.drafted_name or is_ours(c))]
        except OSError as error:
            raise ConfigError(f"{key}: cannot list {named}: {error}") from None
        if others:
            raise ConfigError(
                f"{key} {named} holds other files, such as {others[0].name}. "
                "Choose an empty folder."
            )
        return Output(key, named)

    def write(self, text: str) -> None:
        try:
            if _is_stream(self.location):
                with open(self.location.path, "a", encoding="utf-8") as stream:
                    stream.write(text)
            else:
                self.location.write_bytes(text.encode())
        except OSError as error:
            raise ConfigError(f"{self.key}: cannot write {self.location}: {error}.") from None

    def write_json(self, values: Any) -> None:
        self.write(json.dumps(values, indent=2) + "\n")


def json_with(keys: Collection[str]) -> IsOurs:
    """Knows a JSON object by some of its keys, and a list by those of its first item."""

    def is_ours(file: Location) -> bool:
        with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
            if file.info().size <= _MOST_JSON_BYTES:
                found = json.loads(file.read_bytes())
                return bool({*keys} <= (found[0] if isinstance(found, list) else found).keys())
        return False

    return is_ours


def delete_ours(folder: Location, is_ours: IsOurs) -> None:
    """Those of its files, and their drafts. The folder goes too, unless it holds anything else."""
    for child in folder.children():
        if is_ours(folder / (child.drafted_name or child.name)):
            child.delete()
    with suppress(OSError):
        if folder.is_local:
            os.rmdir(folder.path)
        elif not folder.children():
            folder.delete()


def _is_stream(target: Location) -> bool:
    """Such as /dev/stdout, even where that leads to a file."""
    path = Path(target.path)
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    is_descriptor = target.path.startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/"))
    return target.is_local and (is_special or is_descriptor)


def _unreserved(key: str, named: Location) -> Location:
    """Without links. It must not lie among the files of a run or of prepared data."""
    inner = target = named.resolved()
    while inner.parent.path not in ("", inner.path):
        for owner, names, marks in _RESERVED:
            if inner.name in names and all((inner.parent / mark).exists() for mark in marks):
                raise ConfigError(
                    f"{key} {named} is part of {owner} in {inner.parent}. Choose another name."
                )
        inner = inner.parent
    return target
