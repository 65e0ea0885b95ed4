"""A linear layer."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.initializers import LinearInit


class Linear(layers.Dense):
    """x W + b, and perhaps a ReLU: [..., inputs] -> [..., outputs]."""

    def __init__(
        self,
        outputs: int,
        name: str,
        bias: bool = True,
        init: LinearInit = None,
        relu: bool = False,
    ) -> None:
        super().__init__(outputs, "relu" if relu else None, bias, "zeros", name=name)
        self._init = init

    def build(self, input_shape: tf.TensorShape) -> None:
        super().build(input_shape)
        self.initializers = {"kernel": initializers.matrix(self._init)}
        if self.use_bias:
            self.initializers["bias"] = initializers.bias(input_shape[-1], self._init)
