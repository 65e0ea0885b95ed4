"""Gives the workers that read the shards of one split the same number of steps."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import ray

T = TypeVar("T")
_POLL_SECONDS = 0.005


@dataclass
class _Epoch:
    steps: dict[int, int] = field(default_factory=dict)  # by rank, without padding
    reading: set[int] = field(default_factory=set)


class _StepCounter:
    """An actor. Only workers that have begun an epoch are waited for, so one may read alone."""

    def __init__(self) -> None:
        self._latest = _Epoch()
        self._epoch_of: dict[int, _Epoch] = {}

    def begin(self, rank: int) -> None:
        if not self._latest.reading:
            self._latest = _Epoch()
        self._latest.steps[rank] = 0
        self._latest.reading.add(rank)
        self._epoch_of[rank] = self._latest

    def count(self, rank: int, steps: int) -> None:
        self._epoch_of[rank].steps[rank] = steps

    def end(self, rank: int) -> None:
        self._epoch_of[rank].reading.discard(rank)

    def has_step(self, rank: int, step: int) -> bool | None:
        """Whether any worker has a batch for this step, or None while that is not known."""
        epoch = self._epoch_of[rank]
        if max(epoch.steps.values()) > step:
            return True
        return None if epoch.reading else False


@cache  # the actor ends when its handle is dropped
def _step_counter(split: str) -> Any:
    options = {"name": f"ranking-steps-{split}", "get_if_exists": True}
    return ray.remote(num_cpus=0)(_StepCounter).options(**options).remote()


def in_lockstep(
    batches: Iterable[T],
    certain_steps: Callable[[], int],
    padding: Callable[[], T],
    split: str,
    rank: int,
) -> Iterator[T]:
    """`batches`, then `padding()` for each further step that another worker has.

    A worker with batches left waits for nothing. `certain_steps()` is how many it is known to have
    by now, which saves it a message in each step.
    """
    counter, steps, announced = _step_counter(split), 0, 0
    ray.get(counter.begin.remote(rank))
    try:
        for batch in batches:
            steps += 1
            if steps > announced:
                announced = max(steps, certain_steps())
                counter.count.remote(rank, announced)
            yield batch
    finally:
        counter.end.remote(rank)
    while _has_step(counter, rank, steps):
        steps += 1
        yield padding()


def _has_step(counter: Any, rank: int, step: int) -> bool:
    while (answer := ray.get(counter.has_step.remote(rank, step))) is None:
        time.sleep(_POLL_SECONDS)
    return bool(answer)
