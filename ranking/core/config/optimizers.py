"""What each optimizer keeps and takes. Its formula is in each backend, and in the kernels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from ranking.core.config.settings import Config, DenseOptimizerConfig, EmbeddingOptimizerConfig
from ranking.core.errors import ConfigError

T = TypeVar("T")
OptimizerSettings: TypeAlias = DenseOptimizerConfig | EmbeddingOptimizerConfig


@dataclass(frozen=True)
class OptimizerKind:
    slots: tuple[str, ...]  # its state for each parameter, by the names of a checkpoint
    settings: tuple[str, ...]  # those that not every optimizer uses
    # The values of `auto`.
    embedding_rate: float
    dense_rate: float
    # Adagrad's first steps follow the sign of even the least gradient. With a smaller epsilon, that
    # magnifies the rounding that differs between frameworks, and buys no accuracy.
    epsilon: float = 1e-4
    is_rowwise: bool = False  # a slot then has one value for each row

    def slot_widths(self, width: int) -> dict[str, int]:
        """For each row of a table."""
        return dict.fromkeys(self.slots, 1 if self.is_rowwise else width)


_OF_ADAGRAD = ("accumulator",), ("epsilon", "initial_accumulator")
OPTIMIZERS = {
    "sgd": OptimizerKind((), (), embedding_rate=1.0, dense_rate=0.1),
    "adagrad": OptimizerKind(*_OF_ADAGRAD, embedding_rate=0.03, dense_rate=0.01),
    "rowwise_adagrad": OptimizerKind(
        *_OF_ADAGRAD, embedding_rate=0.03, dense_rate=0.01, is_rowwise=True
    ),
    "adam": OptimizerKind(
        ("mean", "variance"),
        ("epsilon", "beta1", "beta2"),
        embedding_rate=0.001,
        dense_rate=0.001,
        epsilon=1e-6,
    ),
}


def kind_of(optimizer: OptimizerSettings) -> OptimizerKind:
    return for_optimizer(OPTIMIZERS, optimizer, "this release")


def for_optimizer(choices: Mapping[str, T], optimizer: OptimizerSettings, owner: str) -> T:
    """The choice of that name, so that no optimizer ever runs with another's formula."""
    if optimizer.name not in choices:
        raise ConfigError(
            f"the optimizer {optimizer.name!r} is unknown to {owner}; "
            f"expected {' or '.join(choices)}."
        )
    return choices[optimizer.name]


def state_width(config: Config, width: int) -> int:
    """For each row of a table: the optimizer's slots, a whole gradient, and a moving average."""
    optimizer = config.optimizer.embedding
    copies = optimizer.updates_all_rows + bool(config.trainer.ema_decay)
    return sum(kind_of(optimizer).slot_widths(width).values()) + copies * width
