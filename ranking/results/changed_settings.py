"""Which of a run's settings are not the defaults."""

from typing import Any

from ranking.core.config.applicable import applicable_settings
from ranking.core.config.settings import Config
from ranking.core.config.typed import flatten, plain

PLACE_KEYS = ("run_dir", "resume")  # they say where a run is, not what it is


def changed_settings(given: Config) -> dict[str, Any]:
    """The default of each that has an effect, by dotted key. `given` still has its `auto`s."""
    defaults = plain(Config())
    defaults["model"] |= given.model.declaration.defaults
    defaults = flatten(defaults)
    return {
        key: defaults.get(key)
        for key, value in effective_settings(given).items()
        if value != defaults.get(key) and key not in PLACE_KEYS
    }


def effective_settings(config: Config) -> dict[str, Any]:
    """Those that apply, and those that are null, which is a choice too."""
    applicable = applicable_settings(config)
    settings = flatten(plain(config) | {"model": config.model.used_settings()})
    return {key: value for key, value in settings.items() if key in applicable or value is None}
