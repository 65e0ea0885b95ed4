"""Whether a save that nothing needs is worth its time, under `trainer.checkpoint_every=auto`."""

from ranking.training.memory import GIB

# Of one core. `scripts/benchmark saving` measures them.
SNAPSHOT_SECONDS_PER_GIB = 0.4
WRITE_SECONDS_PER_GIB = 0.8

_MOST_SHARE = 0.02  # of the time, for which saves may hold training
_MOST_SECONDS_UNSAVED = 3600
# A small run's checkpoints do not depend on the clock, unless its storage is very slow.
_SMALL_BYTES, _SMALL_SECONDS = 256 << 20, 5


def expected_seconds(size: int, has_snapshot: bool) -> float:
    """For which a first save of `size` bytes will hold training."""
    write = 0 if has_snapshot else WRITE_SECONDS_PER_GIB
    return size / GIB * (SNAPSHOT_SECONDS_PER_GIB + write)


def is_worth_saving(size: int, cost: float, unsaved: float, is_writing: bool) -> bool:
    """It would hold training for `cost` seconds, `unsaved` seconds after the last one did."""
    if size <= _SMALL_BYTES and cost < _SMALL_SECONDS:
        return True
    return not is_writing and unsaved >= min(cost / _MOST_SHARE, _MOST_SECONDS_UNSAVED)
