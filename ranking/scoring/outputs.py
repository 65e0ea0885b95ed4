"""Keeps a command's output away from what it reads."""

import os
from collections.abc import Sequence

from ranking.core.errors import ConfigError
from ranking.core.storage import Location

_RUN_FILES = ("config.yaml", "metrics.json", "data.json", "checkpoints")


def resolved(location: Location) -> Location:
    """Without symbolic links."""
    return location.at(os.path.realpath(location.path)) if location.is_local else location


def check_output_file(target: Location, run_dir: Location, inputs: Sequence[Location]) -> None:
    if target.is_folder():
        raise ConfigError(f"output {target} is a folder. Name a file.")
    if resolved(target) in map(resolved, inputs):
        raise ConfigError(f"output {target} is also input. Name a new file.")
    check_not_of_run(target, run_dir)


def check_not_of_run(target: Location, run_dir: Location) -> None:
    for name in _RUN_FILES:
        if f"{resolved(target).path}/".startswith(f"{resolved(run_dir / name).path}/"):
            raise ConfigError(f"output {target} is part of the run. Choose another name.")
