"""The rules for initial values that layers declare, alike in both frameworks.

A layer maps each of its tensors to one: `self.initializers = {"scale": initializers.ones}`.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Literal, NamedTuple, TypeAlias

from ranking.core.config.model import MatrixInit
from ranking.core.config.optimizers import OptimizerSettings
from ranking.core.config.settings import Config

Shape: TypeAlias = tuple[int, ...]
LinearInit: TypeAlias = MatrixInit | Literal["zeros"] | None  # None: as `model.dense_init` says


class Family(IntEnum):
    CONSTANT = 0
    UNIFORM = 1
    NORMAL = 2
    TRUNCATED_NORMAL = 3


class Distribution(NamedTuple):
    family: Family
    scale: float = 0.0  # the limit, or the standard deviation before any cut at twice that
    center: float = 0.0


Initializer: TypeAlias = Callable[[Shape, Config], Distribution | None]


def keep(shape: Shape, config: Config) -> None:
    """A user's own model keeps the values that it made."""


def constant(value: float) -> Initializer:
    return lambda shape, config: Distribution(Family.CONSTANT, center=value)


zeros, ones = constant(0), constant(1)


def uniform(low: float, high: float) -> Initializer:
    return lambda shape, config: Distribution(Family.UNIFORM, (high - low) / 2, (high + low) / 2)


def normal(deviation: float) -> Initializer:
    return lambda shape, config: Distribution(Family.NORMAL, deviation)


def matrix(rule: LinearInit = None) -> Initializer:
    """For [out, in], or a stack of such matrices, [..., out, in]."""

    def distribution(shape: Shape, config: Config) -> Distribution:
        outputs, inputs = shape[-2:]
        return {
            "glorot_uniform": Distribution(Family.UNIFORM, math.sqrt(6 / (outputs + inputs))),
            "glorot_normal": Distribution(Family.NORMAL, math.sqrt(2 / (outputs + inputs))),
            "fan_in_uniform": Distribution(Family.UNIFORM, inputs**-0.5),
            "truncated_normal": Distribution(Family.TRUNCATED_NORMAL, 0.05),
            "zeros": Distribution(Family.CONSTANT),
        }[rule or config.model.dense_init]

    return distribution


def bias(inputs: int, rule: LinearInit = None) -> Initializer:
    """Of a linear layer whose matrix has that rule: zeros, but for Torch's own default."""

    def distribution(shape: Shape, config: Config) -> Distribution:
        if (rule or config.model.dense_init) == "fan_in_uniform":
            return Distribution(Family.UNIFORM, inputs**-0.5)
        return Distribution(Family.CONSTANT)

    return distribution


def of_batch_norm() -> dict[str, Initializer]:
    return {"scale": ones, "bias": zeros, "running_mean": zeros, "running_variance": ones}


def table(shape: Shape, config: Config) -> Distribution:
    (rows, width), scale = shape, config.model.embedding_init_scale
    return {
        "uniform": Distribution(Family.UNIFORM, scale),
        "positive": Distribution(Family.UNIFORM, scale / 2, scale / 2),
        "normal": Distribution(Family.NORMAL, scale),
        "by_rows": Distribution(Family.UNIFORM, rows**-0.5),
        "by_width": Distribution(Family.TRUNCATED_NORMAL, width**-0.5),
    }[config.model.embedding_init]


def slot(name: str, optimizer: OptimizerSettings) -> Initializer:
    """For an optimizer's state, or a moving average, which the first step replaces."""
    return constant(optimizer.initial_accumulator) if name == "accumulator" else zeros
