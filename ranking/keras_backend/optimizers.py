"""Optimizers with Torch's formulas. Keras's own put epsilon elsewhere and do not merge ids."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf
from tf_keras import optimizers

from ranking.core.config.optimizers import OptimizerSettings, for_optimizer, kind_of
from ranking.core.config.settings import EmbeddingOptimizerConfig

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices
Update: TypeAlias = tuple[Gradient, tf.Variable]

_OWNER = "the Keras backend"


class Optimizer(optimizers.Optimizer):
    def __init__(self, config: OptimizerSettings) -> None:
        super().__init__(name=config.name, jit_compile=False)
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

    def aggregate_gradients(self, grads_and_vars: Iterable[Update]) -> list[Update]:
        """Summed over the workers, each row once, and with the penalty."""
        summed = super().aggregate_gradients(grads_and_vars)
        return [(self._completed(gradient, variable), variable) for gradient, variable in summed]

    def update_step(self, gradient: Gradient, variable: tf.Variable) -> None:
        if isinstance(gradient, tf.IndexedSlices):
            self._update_rows(gradient, variable)
        else:
            self._update_all(gradient, variable)

    def _completed(self, gradient: Gradient, variable: tf.Variable) -> Gradient:
        is_table = isinstance(self.settings, EmbeddingOptimizerConfig)
        is_sparse = is_table and not self.settings.updates_all_rows
        if not (is_sparse and isinstance(gradient, tf.IndexedSlices)):
            whole, l2 = tf.convert_to_tensor(gradient), self.settings.l2
            return whole + l2 * variable if l2 else whole
        if tf.distribute.get_strategy().num_replicas_in_sync == 1:
            return gradient
        # The lookup merged each worker's duplicates, but not those between workers.
        rows, places = tf.unique(gradient.indices)
        sums = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))
        return tf.IndexedSlices(sums, rows, gradient.dense_shape)

    def _update_all(self, gradient: tf.Tensor, variable: tf.Variable) -> None:
        directions = {
            "sgd": lambda gradient, slots: gradient,
            "adagrad": self._adagrad,
            "rowwise_adagrad": self._rowwise_adagrad,
            "adam": self._adam,
        }
        direction = for_optimizer(directions, self.settings, _OWNER)
        change = direction(gradient, self.slots(variable))
        if self.settings.weight_decay:
            change += self.settings.weight_decay * variable
        variable.assign_sub(self.learning_rate * change)

    def _adagrad(self, gradient: tf.Tensor, slots: dict[str, tf.Variable]) -> tf.Tensor:
        squares = slots["accumulator"].assign_add(tf.square(gradient))
        return gradient / (tf.sqrt(squares) + self.settings.epsilon)

    def _rowwise_adagrad(self, gradient: tf.Tensor, slots: dict[str, tf.Variable]) -> tf.Tensor:
        squares = slots["accumulator"].assign_add(_mean_squares(gradient))
        return gradient / (tf.sqrt(squares) + self.settings.epsilon)

    def _adam(self, gradient: tf.Tensor, slots: dict[str, tf.Variable]) -> tf.Tensor:
        settings = self.settings
        mean = slots["mean"].assign_add((gradient - slots["mean"]) * (1 - settings.beta1))
        change = (tf.square(gradient) - slots["variance"]) * (1 - settings.beta2)
        variance = slots["variance"].assign_add(change)
        step = tf.cast(self.iterations + 1, tf.float64)
        mean_weight, variance_weight = (
            tf.cast(1 - tf.constant(beta, tf.float64) ** step, tf.float32)
            for beta in (settings.beta1, settings.beta2)
        )
        return mean / mean_weight / (tf.sqrt(variance / variance_weight) + settings.epsilon)

    def _update_rows(self, gradient: tf.IndexedSlices, table: tf.Variable) -> None:
        updates = {
            "sgd": self._sgd_rows,
            "adagrad": self._adagrad_rows,
            "rowwise_adagrad": self._rowwise_adagrad_rows,
        }
        for_optimizer(updates, self.settings, _OWNER)(table, gradient.indices, gradient.values)

    def _sgd_rows(self, table: tf.Variable, rows: tf.Tensor, sums: tf.Tensor) -> None:
        table.scatter_sub(tf.IndexedSlices(self.learning_rate * sums, rows))

    def _adagrad_rows(self, table: tf.Variable, rows: tf.Tensor, sums: tf.Tensor) -> None:
        tf.raw_ops.ResourceSparseApplyAdagradV2(  # which has Torch's formula
            var=table.handle,
            accum=self.slots(table)["accumulator"].handle,
            lr=self.learning_rate,
            epsilon=self.settings.epsilon,
            grad=sums,
            indices=rows,
        )

    def _rowwise_adagrad_rows(self, table: tf.Variable, rows: tf.Tensor, sums: tf.Tensor) -> None:
        accumulator = self.slots(table)["accumulator"]
        squares = _mean_squares(sums) + tf.gather(accumulator, rows)
        accumulator.scatter_update(tf.IndexedSlices(squares, rows))
        self._sgd_rows(table, rows, sums / (tf.sqrt(squares) + self.settings.epsilon))


def apply_clipped(parts: Sequence[tuple[Optimizer, list[Update]]], most: float) -> None:
    """Steps each optimizer, with the norm of all their gradients together cut to `most`."""
    summed = [(one, one.aggregate_gradients(updates)) for one, updates in parts if updates]
    norm = tf.linalg.global_norm([gradient for _, updates in summed for gradient, _ in updates])
    factor = tf.minimum(1.0, most / norm)
    for one, updates in summed:
        clipped = [(tf.scalar_mul(factor, gradient), variable) for gradient, variable in updates]
        one.apply_gradients(clipped, skip_gradients_aggregation=True)


def _mean_squares(gradient: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.square(gradient), axis=1, keepdims=True)
