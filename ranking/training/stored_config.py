"""A run's `config.yaml`."""

from dataclasses import replace
from typing import Any

import yaml

from ranking.core.config.settings import Config, Paths
from ranking.core.config.typed import build, plain, with_texts
from ranking.core.errors import ConfigError, DataError
from ranking.core.redaction import redacted
from ranking.core.system.storage import Location

CONFIG_FILE = "config.yaml"
_OUR_KEYS = {"framework", "seed", "run_dir", "resume", "data", "features", "optimizer", "cluster"}


def config_text(config: Config) -> str:
    """With paths that hold in any working folder, and no secrets."""
    paths: dict[str, Any] = {
        key: _absolute(getattr(config.data, key))
        for key in ("train", "eval", "test", "schema", "cache_dir")
    }
    runs: dict[str, Any] = {
        key: _absolute(getattr(config, key)) for key in ("init_from", "continue_from")
    }
    config = replace(config, data=replace(config.data, **paths), **runs)
    settings = with_texts(plain(config), redacted)
    return yaml.safe_dump(settings, sort_keys=False, default_flow_style=None)


def read_config(folder: Location) -> Config:
    file = folder / CONFIG_FILE
    try:
        return build(Config, yaml.safe_load(file.read_bytes()) or "empty")
    except (yaml.YAMLError, ConfigError) as error:
        raise DataError(
            f"{file} cannot be used: {' '.join(str(error).split())}\n"
            "Restore it, or upgrade criteo-ranking if a later release wrote it."
        ) from None


def holds_run(folder: Location) -> bool:
    """Many tools leave a `config.yaml`, so ours is known by its keys."""
    try:
        return bool(yaml.safe_load((folder / CONFIG_FILE).read_bytes()).keys() >= _OUR_KEYS)
    except (OSError, ValueError, yaml.YAMLError, AttributeError):
        return False


def _absolute(paths: Paths | None) -> Paths | None:
    def one(path: str) -> str:
        return path if "://" in path or not path else Location.of(path).path

    if paths is None:
        return None
    return one(paths) if isinstance(paths, str) else tuple(map(one, paths))
