"""A user's words as Hydra wants them, and Hydra's complaints as a user wants them."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from ranking.core.config.typed import unknown_key
from ranking.core.errors import ConfigError

_PATH_KEYS = (
    "input",
    "output",
    "schema_output",
    "run_dir",
    "model_dir",
    "init_from",
    "continue_from",
    "data.train",
    "data.eval",
    "data.test",
    "data.schema",
    "data.cache_dir",
)
_CHARACTER_KEYS = ("data.delimiter", "data.bag_separator", "data.decimal_mark")
_KEY_OF_GROUP = {"data": "data.format", "model": "model.name"}
_OPTIONS_WITH_VALUE = (
    *("--config-dir", "-cd", "--config-name", "-cn", "--config-path", "-cp"),
    *("--cfg", "-c", "--package", "-p", "--info", "-i", "--from"),
)


def split_words(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The overrides and the options. Hydra refuses an option between two overrides."""
    overrides: list[str] = []
    options: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        if word.startswith("-") or before in _OPTIONS_WITH_VALUE:
            options.append(word)
        else:
            overrides.append(_quote_character(_quote_path(word)))
    for group in ("data", "features", "model", "cluster"):
        if f"{group}=null" in overrides:
            raise ConfigError(f"{group} is null; expected one of the choices that --help lists.")
    return overrides, options


def named_keys(overrides: Sequence[str]) -> list[str]:
    """The composed values do not tell a key that was set to its default from one left alone."""
    keys = (override.partition("=")[0].lstrip("+") for override in overrides)
    return [_KEY_OF_GROUP.get(key, key) for key in keys]


def note_named_features(values: Any, overrides: Sequence[str]) -> None:
    keys = (key.partition(".") for key in named_keys(overrides))
    named = [name for group, _, name in keys if group == "features" and name]
    if named and "features" in values:
        values["features"]["_named"] = named


def _quote_path(override: str) -> str:
    """Lets a path hold what Hydra's grammar forbids: `day=1/`, `day_[0-9]`, any letter."""
    key, equals, value = override.partition("=")
    if (
        not (equals and key in _PATH_KEYS)
        or value == "null"
        or re.search(r"""^\[|['",]|\$\{""", value)
    ):
        return override
    return f"{key}='{value}'"


def _quote_character(override: str) -> str:
    """Lets a key's one character be any that the shell hands over, such as `,` or a tab."""
    key, _, value = override.partition("=")
    if key in _CHARACTER_KEYS and (len(value) == 1 or re.fullmatch(r"\\\w+", value)):
        return f'{key}="{value}"'
    return override


def as_config_error(
    error: Exception, overrides: Sequence[str], known: Collection[str]
) -> ConfigError:
    text = str(error).split("Config search path:")[0].strip()
    if match := re.match(r"Could not override '([^']+)'", text):
        if match[1] in known:
            return ConfigError(f"{match[1]} does not apply to this command, model or data.")
        return unknown_key(match[1], known)
    if "Could not find 'hydra/sweeper/optuna'" in text:
        return ConfigError(
            "hydra/sweeper=optuna needs a package of the sweep extra.\n"
            "Run `pip install hydra-optuna-sweeper`."
        )
    if "does not support sweep type" in text:
        return ConfigError(
            "an interval needs --multirun hydra/sweeper=optuna. Or list values: a,b."
        )
    if match := re.search(r"Could not find '([\w/]+)/([^']*)'", text):
        options = ", ".join(getattr(error, "options", None) or ())
        return ConfigError(f"{match[1]} is '{match[2]}'; expected one of: {options}.")
    if override := getattr(error, "override", None) or next(
        (word for word in overrides if "=" not in word and not word.startswith("~")), None
    ):
        return ConfigError(
            f"cannot read '{override}'. Write key=value, a list as key=[a,b], and put quotes "
            "inside the shell's around unusual characters: \"key='a (b)'\"."
        )
    if text.startswith("Ambiguous value"):
        return ConfigError(f"{text.splitlines()[0]}. Write a list as key=[a,b], or add --multirun.")
    return ConfigError(" ".join(text.split()))
