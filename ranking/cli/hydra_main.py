"""Runs a command under Hydra, once or as a sweep."""

import errno
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ranking.cli.commands import COMMANDS
from ranking.cli.from_run import refuse_hidden_config, register_run_config, split_from_option
from ranking.cli.multirun import Multirun, is_multirun
from ranking.cli.overrides import as_config_error, named_keys, note_named_features, split_words
from ranking.core.config.folder import config_dir
from ranking.core.config.typed import flatten, plain
from ranking.core.errors import ConfigError, RankingError
from ranking.training.out_of_memory import out_of_memory_explained


class _PastHydra(BaseException):
    """Carries an error through Hydra, which prints a line of its own for any `Exception`."""


def run_with_hydra(command: str, words: Sequence[str]) -> None:
    run, config_name, config_type = COMMANDS[command]
    overrides, options = split_words(words)
    earlier_run, options = split_from_option(options)
    refuse_hidden_config(options, config_name)
    if earlier_run is not None:
        if command != "train":
            raise ConfigError(f"--from is for train, not for {command}.")
        config_name = register_run_config(earlier_run, overrides)

    def task(settings: DictConfig) -> Any:
        with _errors_past_hydra(), out_of_memory_explained():
            values: Any = OmegaConf.to_container(settings, resolve=True, throw_on_missing=True)
            if values.get("continue_from"):
                from ranking.training.earlier_settings import with_parents_settings

                named = named_keys(overrides) if earlier_run is None else flatten(values)
                values = with_parents_settings(values, named)
            note_named_features(values, overrides)
            return multirun.train(values) if command == "train" and is_multirun() else run(values)

    with closing(Multirun()) as multirun, multirun.with_summary():
        try:
            _call_hydra(task, config_name, [*overrides, *options])
        except (HydraException, OmegaConfBaseException, _PastHydra) as caught:
            error = caught.args[0] if isinstance(caught, _PastHydra) else caught
            if isinstance(error, RankingError | BrokenPipeError):
                raise error from None
            raise as_config_error(error, overrides, flatten(plain(config_type()))) from None


def _call_hydra(task: Callable[[DictConfig], Any], config_name: str, words: list[str]) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that it raises, and does not print and exit
    argv, sys.argv = sys.argv, [sys.argv[0], *words]
    try:
        hydra.main(str(config_dir()), config_name, version_base="1.3")(task)()
    except SystemExit as exit:
        if exit.code:  # with 0, it has shown the help
            raise
    finally:
        sys.argv = argv


@contextmanager
def _errors_past_hydra() -> Iterator[None]:
    try:
        yield
    except (RankingError, OmegaConfBaseException, BrokenPipeError) as error:
        raise _PastHydra(error) from None
    except OSError as error:
        is_mistake = error.errno in (errno.EACCES, errno.ENAMETOOLONG, errno.ENOTDIR)
        kind = ConfigError if is_mistake else RankingError
        raise _PastHydra(kind(f"{error}\nCheck the path and its permissions.")) from None
