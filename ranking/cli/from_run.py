"""`--from RUN`: the settings of that run take the place of the defaults."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore

from ranking.console import messages
from ranking.core.config.folder import config_dir
from ranking.core.config.settings import Config
from ranking.core.config.typed import plain, with_texts
from ranking.core.errors import ConfigError

OPTION = "--from"
_CONFIG_NAME = "from_run"


def split_from_option(options: Sequence[str]) -> tuple[str | None, list[str]]:
    """The run that the option names, and the other options, each apart from its value."""
    words = [part for word in options for part in _split(word)]
    if OPTION not in words:
        return None, words
    at = words.index(OPTION)
    if not words[at + 1 :] or words[at + 1].startswith("-") or words.count(OPTION) > 1:
        raise ConfigError(f"{OPTION} needs one run: ranking train {OPTION} RUN [key=value ...]")
    return words[at + 1], words[:at] + words[at + 2 :]


def refuse_hidden_config(options: Sequence[str], default_name: str) -> None:
    """Hydra prefers our file to one of the same name in `--config-dir`, and says nothing."""
    values = dict(pairwise(options))
    folder = values.get("--config-dir") or values.get("-cd")
    name = values.get("--config-name") or values.get("-cn")
    file = f"{(name or default_name).removesuffix('.yaml')}.yaml"
    if not (folder and Path(folder, file).exists() and (config_dir() / file).exists()):
        return
    from ranking.core.system.storage import Location
    from ranking.training.stored_config import holds_run

    if holds_run(Location.of(folder)):
        raise ConfigError(f"{folder} is a run. To repeat it: ranking train {OPTION} {folder}")
    if name and not Path(folder).samefile(config_dir()):
        raise ConfigError(f"{Path(folder, file)} is hidden by the package's own. Rename it.")


def register_run_config(run: str, overrides: Sequence[str]) -> str:
    """Gives Hydra the run's settings as a config, and returns its name."""
    config = _settings_of(run)
    if any(word.startswith("model=") for word in overrides):
        shared = replace(config.model, _target_=None, arguments=None, own_settings={})
        config = replace(config, model=shared)
    settings = plain(config)
    own = yaml.safe_load((config_dir() / "config.yaml").read_text())
    # A group that is chosen on the command line still comes after, and so wins.
    defaults = [
        dict.fromkeys(item) if isinstance(item, dict) and item.keys() <= settings.keys() else item
        for item in own["defaults"]
    ]
    node = own | with_texts(settings, _escaped) | {"defaults": defaults}
    ConfigStore.instance().store(_CONFIG_NAME, node)
    return _CONFIG_NAME


def _settings_of(run: str) -> Config:
    from ranking.core.checkpoint.files import Checkpoints
    from ranking.core.config.users_code import code_notice, named_code, search_also
    from ranking.core.system.storage import Location
    from ranking.data.loading.order import block_rows_for
    from ranking.data.splits.stored_run import scan_reports
    from ranking.training.resuming import stored_block_rows
    from ranking.training.stored_config import holds_run, read_config

    folder = Location.of(run)
    if not holds_run(folder):
        raise ConfigError(f"{OPTION}: {folder} is not a run. Give the folder that train left.")
    config = read_config(folder)
    checkpoint = Checkpoints(folder / "checkpoints").latest()
    notes = checkpoint.manifest.get("repeating", {}) if checkpoint else {}
    if notes.get("auto_sizes"):  # given sizes would shorten the scan, on which the encoding rests
        config = replace(config, features=replace(config.features, vocab_sizes="auto"))
    if checkpoint:
        rows, block_rows = (
            checkpoint.manifest["run"]["data"]["training_rows"],
            stored_block_rows(checkpoint),
        )
        if block_rows != block_rows_for(rows):  # else `auto` may follow other data
            config = replace(config, data=replace(config.data, block_rows=block_rows))
    if named_code(config):
        messages.warn(code_notice(folder, config))
        for place in notes.get("code_folders", ()):
            search_also(place)
    # Version 1 left paths as they were typed, but reported the files that they led to.
    found: dict[str, Any] = {
        split: tuple(file["path"] for file in report["files"])
        for split, report in scan_reports(folder).items()
        if _is_relative(getattr(config.data, split))
    }
    return replace(config, run_dir=None, resume=False, data=replace(config.data, **found))


def _is_relative(paths: str | Sequence[str] | None) -> bool:
    paths = [paths] if isinstance(paths, str) else paths or ()
    return any("://" not in path and not os.path.isabs(path) for path in paths)


def _split(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def _escaped(text: str) -> str:
    """A stored value is text, not an interpolation."""
    return text.replace("${", "\\${")
