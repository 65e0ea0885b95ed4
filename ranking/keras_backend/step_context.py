"""What layers may know of the training step that calls them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import tensorflow as tf


class Step(NamedTuple):
    weights: tf.Tensor  # of the rows, [B]
    key: tf.Tensor  # an int64 that no other step or worker has
    uses_kernels: bool


_STEP: ContextVar[Step] = ContextVar("step")


def current_step() -> Step:
    return _STEP.get()


@contextmanager
def within(step: Step) -> Iterator[None]:
    token = _STEP.set(step)
    try:
        yield
    finally:
        _STEP.reset(token)
