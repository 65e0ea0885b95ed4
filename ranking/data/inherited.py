"""What a run takes over from the one that `init_from` names."""

from ranking.core.checkpoint import Checkpoint, Checkpoints
from ranking.core.config import Config
from ranking.core.storage import Location
from ranking.data.encoding import Encoding


def starting_checkpoint(config: Config) -> Checkpoint | None:
    """A run that has a checkpoint of its own no longer needs the other run."""
    if config.init_from is None:
        return None
    if config.resume and config.run_dir:
        own = Checkpoints(Location.of(config.run_dir) / "checkpoints").latest()
        if own:
            return own
    return Checkpoint.of_run(Location.of(config.init_from), "init_from")


def inherited_encoding(config: Config) -> Encoding | None:
    """The weights mean nothing under another hash size or vocabulary."""
    checkpoint = starting_checkpoint(config)
    if checkpoint is None:
        return None
    return Encoding.from_description(checkpoint.manifest["run"]["encoding"], checkpoint.folder)
