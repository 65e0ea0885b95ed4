"""An earlier run's settings, for a new run that repeats it or continues it."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ranking.console import messages
from ranking.core.checkpoint.files import Checkpoint, Checkpoints
from ranking.core.config.settings import Config
from ranking.core.config.typed import build, flatten, nested, plain
from ranking.core.config.users_code import code_notice, named_code, search_also
from ranking.core.errors import ConfigError
from ranking.core.system.storage import Location
from ranking.data.encoding.origin import Origin
from ranking.data.loading.order import block_rows_for
from ranking.data.splits.earlier_run import checkpoint_to_resume
from ranking.data.splits.stored_run import (
    encoding_description,
    encoding_of,
    is_of_shards,
    scan_reports,
)
from ranking.training.parent import Parent
from ranking.training.resuming import stored_block_rows
from ranking.training.stored_config import holds_run, read_config

_KEY = "continue_from"
_EVAL_KEYS = ("data.eval", "data.eval_rows", "data.eval_fraction")


def settings_to_repeat(run: str, key: str) -> Config:
    folder = Location.of(run)
    checkpoint = Checkpoints(folder / "checkpoints").latest() if holds_run(folder) else None
    config = _stored_settings(folder, checkpoint, key)
    if checkpoint:
        rows = checkpoint.manifest["run"]["data"]["training_rows"]
        block_rows = stored_block_rows(checkpoint)
        if block_rows != block_rows_for(rows):  # else `auto` may follow other data
            config = replace(config, data=replace(config.data, block_rows=block_rows))
    if parent := checkpoint and Parent.stored_in(checkpoint):  # which may have trained on since
        start = Checkpoints(Location.of(parent.run) / "checkpoints").folder(parent.step)
        config = replace(config, continue_from=str(start))
    return config


def with_parents_settings(given: Config | Mapping[str, Any], named: Collection[str] = ()) -> Any:
    """With `continue_from`, a key has that run's value unless it is `named` or not the default."""
    keys = vars(given) if isinstance(given, Config) else given
    if not keys.get(_KEY) or keys.get("_is_complete"):
        return given
    values, defaults = flatten(plain(given)), flatten(plain(Config()))
    chosen = {
        key: value
        for key, value in values.items()
        if key in named or key not in defaults or value != defaults[key]
    }
    places = build(
        Config, {key: values.get(key, defaults[key]) for key in (_KEY, "run_dir", "resume")}
    )
    inherited = _settings_to_continue(places)
    if (model := chosen.get("model.name", inherited["model.name"])) != inherited["model.name"]:
        raise ConfigError(
            f"model is {model}, but {places.continue_from} trained {inherited['model.name']}. "
            f"Leave the key out, or leave out {_KEY}."
        )
    if inherited["data.format"] != "synthetic" and not chosen.get("data.train"):
        raise ConfigError(
            f"{_KEY} needs data.train: the new rows, as a file, folder, glob or list."
        )
    if any(chosen.get(k) and (k in named or chosen[k] != inherited[k]) for k in _EVAL_KEYS):
        inherited |= {"data.eval": None, "data.eval_rows": None}  # which would win over it
    return nested(inherited | chosen) | {"_is_complete": True}


def _settings_to_continue(places: Config) -> dict[str, Any]:
    """By dotted key. A run that has a checkpoint of its own no longer needs its parent."""
    parent = Location.of(str(places.continue_from))
    checkpoint = checkpoint_to_resume(places) or Checkpoint.of_run(parent, _KEY)
    folder = checkpoint.folder.parent.parent
    config = _stored_settings(folder, checkpoint, _KEY)
    settings = flatten(plain(config)) | {"init_from": None, "data.train": None}
    # These were fitted to that run's length.
    settings |= dict.fromkeys(
        checkpoint.manifest.get("repeating", {}).get("auto_steps", ()), "auto"
    )
    encoding, report = encoding_description(checkpoint), scan_reports(folder).get("train")
    if "repeating" not in checkpoint.manifest and encoding["vocabulary"]:
        # Version 1 did not say that the sizes were `auto`, but tables that are just full show it.
        vocabulary = encoding_of(checkpoint).vocabulary
        if vocabulary and list(vocabulary.table_sizes) == encoding["vocab_sizes"]:
            settings["features.vocab_sizes"] = "auto"
    is_prepared = report and is_of_shards(report, encoding["encoded"])
    if Origin.from_description(encoding["origin"]).columns and not is_prepared:
        # The encoding finds them in new files, where their positions and the `rest` may differ.
        settings |= dict.fromkeys(
            ("data.label_column", "data.dense_columns", "data.sparse_columns")
        )
    return settings


def _stored_settings(folder: Location, checkpoint: Checkpoint | None, key: str) -> Config:
    if not holds_run(folder):
        raise ConfigError(f"{key}: {folder} is not a run. Give the folder that train left.")
    config = read_config(folder)
    notes = checkpoint.manifest.get("repeating", {}) if checkpoint else {}
    if notes.get("auto_sizes"):  # given sizes would shorten the scan, on which the encoding rests
        config = replace(config, features=replace(config.features, vocab_sizes="auto"))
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
