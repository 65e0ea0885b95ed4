"""Optimizers with Torch's formulas. Keras's own put epsilon elsewhere and do not merge ids."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_keras import optimizers

from ranking.core.checkpoint.state import SLOTS
from ranking.core.config.settings import DenseOptimizerConfig, EmbeddingOptimizerConfig


class Optimizer(optimizers.Optimizer):
    def __init__(self, config: DenseOptimizerConfig | EmbeddingOptimizerConfig) -> None:
        super().__init__(name=config.name, jit_compile=False)
        self.settings: Any = config
        self._learning_rate = self._build_learning_rate(0.0)

    def build(self, var_list: Sequence[tf.Variable]) -> None:
        if getattr(self, "_built", False):
            return
        super().build(var_list)
        is_rowwise = self.settings.name == "rowwise_adagrad"
        self._slot_values = [
            {
                slot: self.add_variable_from_reference(
                    variable, slot, shape=(variable.shape[0], 1) if is_rowwise else None
                )
                for slot in SLOTS[self.settings.name]
            }
            for variable in var_list
        ]
        self._built = True

    def slots(self, variable: tf.Variable) -> dict[str, tf.Variable]:
        index = self._index_dict.get(self._var_key(variable))
        return {} if index is None else dict(self._slot_values[index])

    def update_step(self, gradient: tf.Tensor | tf.IndexedSlices, variable: tf.Variable) -> None:
        is_table = isinstance(self.settings, EmbeddingOptimizerConfig)
        is_sparse = is_table and not self.settings.updates_all_rows
        if is_sparse and isinstance(gradient, tf.IndexedSlices):
            self._update_rows(gradient, variable)
        else:
            self._update_all(tf.convert_to_tensor(gradient), variable)

    def _update_all(self, gradient: tf.Tensor, variable: tf.Variable) -> None:
        settings, slots = self.settings, self.slots(variable)
        if settings.l2:
            gradient += settings.l2 * variable
        if settings.name == "adam":
            mean = slots["mean"].assign_add((gradient - slots["mean"]) * (1 - settings.beta1))
            change = (tf.square(gradient) - slots["variance"]) * (1 - settings.beta2)
            variance = slots["variance"].assign_add(change)
            step = tf.cast(self.iterations + 1, tf.float64)
            mean_weight, variance_weight = (
                tf.cast(1 - tf.constant(beta, tf.float64) ** step, tf.float32)
                for beta in (settings.beta1, settings.beta2)
            )
            gradient = mean / mean_weight / (tf.sqrt(variance / variance_weight) + settings.epsilon)
        elif settings.name != "sgd":
            squares = slots["accumulator"].assign_add(self._squares(gradient))
            gradient /= tf.sqrt(squares) + settings.epsilon
        variable.assign_sub(self.learning_rate * gradient)

    def _update_rows(self, gradient: tf.IndexedSlices, variable: tf.Variable) -> None:
        rows, sums = gradient.indices, gradient.values
        if tf.distribute.get_strategy().num_replicas_in_sync > 1:
            # The lookup merged each worker's duplicates, but not those between workers.
            rows, places = tf.unique(rows)
            sums = tf.math.unsorted_segment_sum(sums, places, tf.size(rows))
        if self.settings.name == "adagrad":  # whose formula this operation has
            tf.raw_ops.ResourceSparseApplyAdagradV2(
                var=variable.handle,
                accum=self.slots(variable)["accumulator"].handle,
                lr=self.learning_rate,
                epsilon=self.settings.epsilon,
                grad=sums,
                indices=rows,
            )
            return
        if self.settings.name != "sgd":
            accumulator = self.slots(variable)["accumulator"]
            squares = self._squares(sums) + tf.gather(accumulator, rows)
            accumulator.scatter_update(tf.IndexedSlices(squares, rows))
            sums /= tf.sqrt(squares) + self.settings.epsilon
        variable.scatter_sub(tf.IndexedSlices(self.learning_rate * sums, rows))

    def _squares(self, gradient: tf.Tensor) -> tf.Tensor:
        if self.settings.name == "rowwise_adagrad":
            return tf.reduce_mean(tf.square(gradient), axis=1, keepdims=True)
        return tf.square(gradient)
