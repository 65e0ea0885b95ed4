"""Commands without the command line, whose Hydra takes longer than a small command does."""

import functools

import hydra
from omegaconf import OmegaConf

from ranking.cli.commands import COMMANDS
from ranking.cli.overrides import note_named_features
from ranking.core.config.folder import config_dir


def run_command(name, *overrides):
    """On its YAML defaults, with overrides of values but not of groups. Errors are raised."""
    settings = OmegaConf.merge(_defaults(name), OmegaConf.from_dotlist(list(overrides)))
    values = OmegaConf.to_container(settings, resolve=True)
    note_named_features(values, overrides)
    COMMANDS[name].run(values)


@functools.cache
def _defaults(name):
    with hydra.initialize_config_dir(str(config_dir()), version_base="1.3"):
        return hydra.compose(COMMANDS[name].config_name)
