"""Optimizers with Torch's formulas. Keras's own put epsilon elsewhere and do not merge ids."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf
from tf_keras import optimizers

from ranking.core.config.optimizers import (
    OptimizerSettings,
    corrected_rate,
    for_optimizer,
    kind_of,
)
from ranking.core.config.settings import EmbeddingOptimizerConfig

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices
Update: TypeAlias = tuple[Gradient, tf.Variable]

_OWNER = "the Keras backend"


class _Rows:
    """Distinct rows of a variable, which a formula can take for all of it.

    On a CPU, TensorFlow's sparse updates wait for one row after another, and take twice as long.
    """

    def __init__(self, variable: tf.Variable, rows: tf.Tensor) -> None:
        self._variable, self._rows, self._values = variable, rows, tf.gather(variable, rows)

    def read_value(self) -> tf.Tensor:
        return self._values

    def assign_add(self, change: tf.Tensor) -> tf.Tensor:
        return self._assign(self._values + change)

    def assign_sub(self, change: tf.Tensor) -> tf.Tensor:
        return self._assign(self._values - change)

    def _assign(self, values: tf.Tensor) -> tf.Tensor:
        self._values = values
        self._variable.scatter_update(tf.IndexedSlices(values, self._rows))
        return values


class Optimizer(optimizers.Optimizer):
    def __init__(self, config: OptimizerSettings) -> None:
        # With its default decay, of 0, Keras would rewrite each variable in each step.
        super().__init__(name=config.name, weight_decay=None, jit_compile=False)
        self.settings: Any = config
        self._learning_rate = self._build_learning_rate(0.0)

    def build(self, var_list: Sequence[tf.Variable]) -> None:
        if getattr(self, "_built", False):
            return
        super().build(var_list)
        kind = kind_of(self.settings)
        self._slot_values = [
            {
                slot: self.add_variable_from_reference(
                    variable, slot, shape=(variable.shape[0], 1) if kind.is_rowwise else None
                )
                for slot in kind.slots
            }
            for variable in var_list
        ]
        self._built = True

    def slots(self, variable: tf.Variable) -> dict[str, tf.Variable]:
        index = self._index_dict.get(self._var_key(variable))
        return {} if index is None else dict(self._slot_values[index])

    def rate(self) -> tf.Tensor:
        """Of the coming update."""
        rate = tf.cast(self.learning_rate, tf.float64)
        return tf.cast(corrected_rate(self.settings, rate, self._step_number()), tf.float32)

    def aggregate_gradients(self, grads_and_vars: Iterable[Update]) -> list[Update]:
        """Summed over the workers, and with the penalty."""
        summed = super().aggregate_gradients(grads_and_vars)
        return [(self.penalized(gradient, variable), variable) for gradient, variable in summed]

    def penalized(self, gradient: Gradient, variable: tf.Variable) -> Gradient:
        """A table's gradient stays sparse, unless its other rows move too."""
        is_table = isinstance(self.settings, EmbeddingOptimizerConfig)
        if is_table and not self.settings.updates_all_rows:
            return gradient
        whole, l2 = tf.convert_to_tensor(gradient), self.settings.l2
        return whole + l2 * variable if l2 else whole

    def apply_to_tables(self, updates: Iterable[Update]) -> None:
        """Each row comes once. `apply_gradients` would merge them again, and needs mirrors."""
        for gradient, table in updates:
            self.update_step(gradient, table)
        self.iterations.assign_add(1)

    def update_step(self, gradient: Gradient, variable: tf.Variable) -> None:
        slots = self.slots(variable)
        if isinstance(gradient, tf.IndexedSlices):
            slots = {slot: _Rows(values, gradient.indices) for slot, values in slots.items()}
            variable, gradient = _Rows(variable, gradient.indices), gradient.values
        directions = {
            "sgd": lambda gradient, slots: gradient,
            "adagrad": self._adagrad,
            "rowwise_adagrad": self._rowwise_adagrad,
            "adam": self._adam,
            "lazy_adam": self._lazy_adam,
        }
        change = for_optimizer(directions, self.settings, _OWNER)(gradient, slots)
        if self.settings.weight_decay:
            change += self.settings.weight_decay * variable
        variable.assign_sub(self.rate() * change)

    def _step_number(self) -> tf.Tensor:
        return tf.cast(self.iterations + 1, tf.float64)

    def _adagrad(self, gradient: tf.Tensor, slots: dict[str, tf.Variable]) -> tf.Tensor:
        squares = slots["accumulator"].assign_add(tf.square(gradient))
        return gradient / (tf.sqrt(squares) + self.settings.epsilon)

    def _rowwise_adagrad(self, gradient: tf.Tensor, slots: dict[str, tf.Variable]) -> tf.Tensor:
        mean_squares = tf.reduce_mean(tf.square(gradient), axis=1, keepdims=True)
        squares = slots["accumulator"].assign_add(mean_squares)
        return gradient / (tf.sqrt(squares) + self.settings.epsilon)

    def _adam(self, gradient: tf.Tensor, slots: dict[str, tf.Variable]) -> tf.Tensor:
        settings, step = self.settings, self._step_number()
        mean, variance = self._moments(gradient, slots)
        mean_weight, variance_weight = (
            tf.cast(1 - tf.constant(beta, tf.float64) ** step, tf.float32)
            for beta in (settings.beta1, settings.beta2)
        )
        return mean / mean_weight / (tf.sqrt(variance / variance_weight) + settings.epsilon)

    def _lazy_adam(self, gradient: tf.Tensor, slots: dict[str, tf.Variable]) -> tf.Tensor:
        mean, variance = self._moments(gradient, slots)
        return mean / (tf.sqrt(variance) + self.settings.epsilon)

    def _moments(
        self, gradient: tf.Tensor, slots: dict[str, tf.Variable]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        def moved(slot: tf.Variable, toward: tf.Tensor, beta: float) -> tf.Tensor:
            return slot.assign_add((toward - slot.read_value()) * (1 - beta))

        return (
            moved(slots["mean"], gradient, self.settings.beta1),
            moved(slots["variance"], tf.square(gradient), self.settings.beta2),
        )


def clipped(parts: Sequence[list[Update]], most: float) -> list[list[Update]]:
    """With the norm of all their gradients together cut to `most`."""
    norm = tf.linalg.global_norm([gradient for part in parts for gradient, _ in part])
    factor = tf.minimum(1.0, most / norm)
    return [
        [(tf.scalar_mul(factor, gradient), variable) for gradient, variable in part]
        for part in parts
    ]
