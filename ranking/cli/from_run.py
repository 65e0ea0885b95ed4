"""`--from RUN`: the settings of that run take the place of the defaults."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import yaml
from hydra.core.config_store import ConfigStore

from ranking.core.config.folder import config_dir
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
    from ranking.training.earlier_settings import settings_to_repeat

    config = settings_to_repeat(run, OPTION)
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


def _split(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def _escaped(text: str) -> str:
    """A stored value is text, not an interpolation."""
    return text.replace("${", "\\${")
