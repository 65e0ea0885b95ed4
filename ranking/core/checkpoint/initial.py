"""Initial values: a function of the seed, the tensor's name and the element's position."""

import math

import numpy as np

from ranking.core.checkpoint.state import USERS_PREFIX, State
from ranking.core.config.settings import Config
from ranking.core.kernels.hashing import draw, key_of, normal, unit
from ranking.core.kernels.jit import kernel

_UNIFORM, _NORMAL, _TRUNCATED = range(3)
_FIRST_ORDER = "wide.dense.weight"  # no layer follows that could undo a random start


def initialize(state: State, config: Config) -> None:
    """A user's own model keeps the values that it made."""
    for name, tensor in state.items():
        if ":" in name or not name.startswith(USERS_PREFIX):
            weight = state.get(name.removesuffix("bias") + "weight")
            fan_in = weight.shape[-1] if weight and name.endswith(".bias") else None
            for start, stop in tensor.pieces():
                tensor.write(start, initial_rows(name, tensor.shape, start, stop, config, fan_in))


def initial_rows(
    name: str,
    shape: tuple[int, ...],
    start: int,
    stop: int,
    config: Config,
    fan_in: int | None = None,
) -> np.ndarray:
    """Rows `start` to `stop` of a tensor, whatever other rows are asked for.

    `fan_in` is given for the bias of a linear layer.
    """
    values = np.zeros((stop - start, *shape[1:]), np.float32)
    model, is_table = config.model, name.startswith("embeddings.")
    rule = model.cross_init if name.startswith("cross.") else model.dense_init
    key, first = key_of(config.seed, name), start * math.prod(shape[1:])
    if name.endswith(":accumulator"):
        optimizer = config.optimizer.embedding if is_table else config.optimizer.dense
        values.fill(optimizer.initial_accumulator)
    elif name.endswith((".scale", ".running_variance")):
        values.fill(1)
    elif ":" not in name and len(shape) == 2 and name != _FIRST_ORDER:
        spread = _of_table(shape, config) if is_table else _of_matrix(shape, rule)
        _fill(values.reshape(-1), key, first, *spread)
    elif fan_in and rule == "fan_in_uniform":
        _fill(values, key, first, _UNIFORM, fan_in**-0.5)
    return values


def _of_table(shape: tuple[int, ...], config: Config) -> tuple[int, float]:
    return {
        "uniform": (_UNIFORM, config.model.embedding_init_scale),
        "normal": (_NORMAL, config.model.embedding_init_scale),
        "by_rows": (_UNIFORM, shape[0] ** -0.5),
        "by_width": (_TRUNCATED, shape[1] ** -0.5),
    }[config.model.embedding_init]


def _of_matrix(shape: tuple[int, ...], rule: str) -> tuple[int, float]:
    return {
        "glorot_uniform": (_UNIFORM, math.sqrt(6 / sum(shape))),
        "glorot_normal": (_NORMAL, math.sqrt(2 / sum(shape))),
        "fan_in_uniform": (_UNIFORM, shape[1] ** -0.5),
        "truncated_normal": (_TRUNCATED, 0.05),
    }[rule]


@kernel()
def _fill(values: np.ndarray, key: int, first: int, distribution: int, scale: float) -> None:
    """`scale` is the limit, or the deviation before any cut at twice that."""
    if distribution == _UNIFORM:
        for index in range(len(values)):
            values[index] = (2.0 * unit(draw(key, first + index)) - 1.0) * scale
        return
    for index in range(len(values)):
        bits = draw(key, first + index)
        value = normal(bits)
        while distribution == _TRUNCATED and abs(value) > 2:
            bits = draw(bits, 1)
            value = normal(bits)
        values[index] = value * scale
