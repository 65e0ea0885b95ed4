"""What each optimizer keeps and takes. Its formula is in each backend, and in the kernels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from ranking.core.config.settings import (
    ClusterConfig,
    Config,
    DenseOptimizerConfig,
    EmbeddingOptimizerConfig,
)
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
    # It leaves a row that the batch does not use, but moves a used one even without a gradient.
    is_lazy: bool = False

    def slot_widths(self, width: int) -> dict[str, int]:
        """For each row of a table."""
        return dict.fromkeys(self.slots, 1 if self.is_rowwise else width)


_OF_ADAGRAD = ("accumulator",), ("epsilon", "initial_accumulator")
_OF_ADAM = ("mean", "variance"), ("epsilon", "beta1", "beta2")
OPTIMIZERS = {
    "sgd": OptimizerKind((), (), embedding_rate=1.0, dense_rate=0.1),
    "adagrad": OptimizerKind(*_OF_ADAGRAD, embedding_rate=0.03, dense_rate=0.01),
    "rowwise_adagrad": OptimizerKind(
        *_OF_ADAGRAD, embedding_rate=0.03, dense_rate=0.01, is_rowwise=True
    ),
    "adam": OptimizerKind(*_OF_ADAM, embedding_rate=0.001, dense_rate=0.001, epsilon=1e-6),
    "lazy_adam": OptimizerKind(*_OF_ADAM, embedding_rate=0.001, dense_rate=0.001, is_lazy=True),
}


def kind_of(optimizer: OptimizerSettings) -> OptimizerKind:
    """Refuses settings that the optimizer has no formula for."""
    kind = for_optimizer(OPTIMIZERS, optimizer, "this release")
    for key in ("l2", "weight_decay"):
        if kind.is_lazy and getattr(optimizer, key):
            raise ConfigError(
                f"optimizer.embedding.{key} moves every row of the tables in each step, but "
                f"{optimizer.name} moves only the batch's rows. "
                f"Set optimizer.embedding.{key}=0, or optimizer.embedding.name=adam."
            )
    return kind


def for_optimizer(choices: Mapping[str, T], optimizer: OptimizerSettings, owner: str) -> T:
    """The choice of that name, so that no optimizer ever runs with another's formula."""
    if optimizer.name not in choices:
        raise ConfigError(
            f"the optimizer {optimizer.name!r} is unknown to {owner}; "
            f"expected {' or '.join(choices)}."
        )
    return choices[optimizer.name]


def corrected_rate(optimizer: OptimizerSettings, rate: Any, step: Any) -> Any:
    """Lazy Adam's bias correction lies wholly in its rate, as in `torch.optim.SparseAdam`.

    `step` is the run's, from 1, and not a row's. It is a float or any framework's float64 tensor.
    """
    if optimizer.name != "lazy_adam":
        return rate
    return rate * (1 - optimizer.beta2**step) ** 0.5 / (1 - optimizer.beta1**step)


def kernel_terms(optimizer: EmbeddingOptimizerConfig) -> tuple[float, float, float]:
    """Epsilon, and a new gradient's shares of Adam's mean and variance."""
    return float(optimizer.epsilon), 1.0 - optimizer.beta1, 1.0 - optimizer.beta2


def kernel_slots(slots: Mapping[str, T], unused: T) -> tuple[T, T]:
    """The squared gradients and the mean one. A kernel takes both, whichever its rule keeps."""
    return slots.get("accumulator", slots.get("variance", unused)), slots.get("mean", unused)


def most_replicated_rows(config: Config) -> int:
    """In Torch. A replicated table takes a pass over every row, which a lazy optimizer avoids."""
    asked, is_lazy = config.cluster.max_replicated_rows, kind_of(config.optimizer.embedding).is_lazy
    return min(asked, ClusterConfig.max_replicated_rows) if is_lazy else asked


def state_width(config: Config, width: int) -> int:
    """For each row of a table: the optimizer's slots, a whole gradient, and a moving average."""
    optimizer = config.optimizer.embedding
    copies = optimizer.updates_all_rows + bool(config.trainer.ema_decay)
    return sum(kind_of(optimizer).slot_widths(width).values()) + copies * width
