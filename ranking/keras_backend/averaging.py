"""A moving average of the weights, the tables and batch norm's statistics included."""

from collections.abc import Sequence

import tensorflow as tf

from ranking.core.checkpoint.state import AVERAGE


class MovingAverage:
    """Its weights sum to 1 over the steps so far, so the initial values have no part in it.

    Without a decay it keeps nothing.
    """

    def __init__(self, variables: Sequence[tf.Variable], decay: float | None) -> None:
        self._decay = decay or 0.0
        self._pairs = {
            id(variable): (variable, tf.Variable(tf.zeros(variable.shape), trainable=False))
            for variable in variables
            if decay and variable.dtype.is_floating
        }

    def slots(self, variable: tf.Variable) -> dict[str, tf.Variable]:
        return {AVERAGE: self._pairs[id(variable)][1]} if id(variable) in self._pairs else {}

    def update(self, step: tf.Tensor) -> None:
        """After the update of that number, from 1."""
        total = 1 - tf.constant(self._decay, tf.float64) ** tf.cast(step, tf.float64)
        share = tf.cast((1 - self._decay) / total, tf.float32)
        for variable, average in self._pairs.values():
            average.assign_add(share * (tf.cast(variable, tf.float32) - average))
