"""A command's one output file, which must replace nothing that the command reads."""

import os
from collections.abc import Sequence
from pathlib import Path

from ranking.core.errors import ConfigError
from ranking.core.storage import Location

_RUN_FILES = (
    *("config.yaml", "metrics.json", "data.json", "history.jsonl"),
    *("scores.safetensors", "report.html", "checkpoints"),
)


def resolved(location: Location) -> Location:
    """Without symbolic links."""
    return location.at(os.path.realpath(location.path)) if location.is_local else location


def check_output_file(
    target: Location, run_dir: Location | None, inputs: Sequence[Location]
) -> None:
    if target.is_folder():
        raise ConfigError(f"output {target} is a folder. Name a file.")
    if resolved(target) in map(resolved, inputs):
        raise ConfigError(f"output {target} is also input. Name a new file.")
    if run_dir:
        check_not_of_run(target, run_dir)


def check_not_of_run(target: Location, run_dir: Location) -> None:
    for name in _RUN_FILES:
        if f"{resolved(target).path}/".startswith(f"{resolved(run_dir / name).path}/"):
            raise ConfigError(f"output {target} is part of the run. Choose another name.")


def write_output(target: Location, text: str, key: str) -> None:
    try:
        path = Path(target.path)
        if target.is_local and (path.is_symlink() or (path.exists() and not path.is_file())):
            path.write_text(text)  # such as /dev/stdout, which must not be replaced
        else:
            target.write_bytes(text.encode())
    except OSError as error:
        raise ConfigError(f"{key}: cannot write {target}: {error}.") from None
