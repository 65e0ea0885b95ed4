"""Initial values: a function of the seed, the tensor's name and the element's position."""

import math

import numpy as np

from ranking.core.checkpoint.initializers import Distribution, Family, Shape
from ranking.core.checkpoint.state import State
from ranking.core.config.settings import Config
from ranking.core.errors import RankingError
from ranking.core.kernels.hashing import draw, key_of, normal, unit
from ranking.core.kernels.jit import kernel


def initialize(state: State, config: Config) -> None:
    for name, tensor in state.items():
        if tensor.initializer is None:
            raise RankingError(
                f"the tensor {name} of {config.model.title} has no rule for its initial values. "
                "Name it in the `initializers` of its layer."
            )
        if distribution := tensor.initializer(tensor.shape, config):
            for start, stop in tensor.pieces():
                rows = initial_rows(name, tensor.shape, start, stop, distribution, config.seed)
                tensor.write(start, rows)


def initial_rows(
    name: str, shape: Shape, start: int, stop: int, distribution: Distribution, seed: int
) -> np.ndarray:
    """Rows `start` to `stop` of a tensor, whatever other rows are asked for."""
    family, scale, center = distribution
    values = np.zeros((stop - start, *shape[1:]), np.float32)
    flat, key, first = values.reshape(-1), key_of(seed, name), start * math.prod(shape[1:])
    if family == Family.UNIFORM:
        _fill_uniform(flat, key, first, scale)
    elif family != Family.CONSTANT:
        _fill_normal(flat, key, first, scale, family == Family.TRUNCATED_NORMAL)
    if center:
        values += np.float32(center)
    return values


@kernel()
def _fill_uniform(values: np.ndarray, key: int, first: int, limit: float) -> None:
    for index in range(len(values)):
        values[index] = (2.0 * unit(draw(key, first + index)) - 1.0) * limit


@kernel()
def _fill_normal(values: np.ndarray, key: int, first: int, scale: float, truncates: bool) -> None:
    for index in range(len(values)):
        bits = draw(key, first + index)
        value = normal(bits)
        while truncates and abs(value) > 2:
            bits = draw(bits, 1)
            value = normal(bits)
        values[index] = value * scale
