"""A multilayer perceptron."""

from collections.abc import Sequence

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.keras_backend.layers.batch_norm import BatchNorm
from ranking.keras_backend.layers.dropout import Dropout
from ranking.keras_backend.layers.linear import Linear


class Mlp(layers.Layer):
    """ReLU(x W + b) for each size: [B, width] -> [B, sizes[-1]].

    Given a config, with its batch norm before each ReLU and its dropout after.
    """

    def __init__(self, sizes: Sequence[int], name: str, config: ModelConfig | None = None) -> None:
        super().__init__(name=name)
        self.hidden: list[layers.Layer] = []
        for index, size in enumerate(sizes):
            own = f"{name}.{index}"
            if config and config.batch_norm:
                linear = Linear(size, own, bias=False)
                self.hidden += [linear, BatchNorm(size, f"{own}.norm"), layers.ReLU()]
            else:
                self.hidden.append(Linear(size, own, relu=True))
            if config and config.dropout:
                self.hidden.append(Dropout(config.dropout, f"{own}.dropout"))

    def call(self, x: tf.Tensor) -> tf.Tensor:
        for layer in self.hidden:
            x = layer(x)
        return x
