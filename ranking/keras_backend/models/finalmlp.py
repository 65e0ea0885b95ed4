"""FinalMLP (Mao et al., 2023)."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.linear import Linear
from ranking.keras_backend.layers.mlp import Mlp


class Model(layers.Layer):
    """Two MLPs, each behind a gate on the input, joined by a bilinear form for each head."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.gates = [Gate(config, self.bottom.flat_width, f"gates.{index}") for index in (0, 1)]
        self.top = Mlp(config.top_mlp, "top", config)
        self.second = Mlp(config.second_mlp, "second", config)
        self.heads = heads = config.fusion_heads
        self.head_widths = config.top_mlp[-1] // heads, config.second_mlp[-1] // heads
        self.bilinear = Linear(config.top_mlp[-1], name="bilinear", bias=False)
        self.bilinear.build((None, self.head_widths[1]))  # only its matrix is used
        self.logit = Linear(1, name="logit")

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        x = self.bottom.flat(self.bottom(dense, embeddings))
        first, second = self.top(self.gates[0](x)), self.second(self.gates[1](x))
        one, other = self.head_widths
        blocks = tf.reshape(self.bilinear.kernel, (other, self.heads, one))
        mixed = tf.einsum("jhi,bhj->bhi", blocks, tf.reshape(second, (-1, self.heads, other)))
        linear = self.logit(tf.concat([first, second], axis=1))[:, 0]
        return linear + tf.reduce_sum(first * tf.reshape(mixed, (-1, self.heads * one)), axis=1)


class Gate(layers.Layer):
    """x × 2 sigmoid(MLP(c)). c is a learned vector, as no feature has a known meaning."""

    def __init__(self, config: ModelConfig, width: int, name: str) -> None:
        super().__init__(name=name)
        self.context = Linear(config.width, bias=False, name=f"{name}.context")
        self.hidden = Mlp(config.gate_mlp, f"{name}.hidden")
        self.out = Linear(width, name=f"{name}.out")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x * (2 * tf.sigmoid(self.out(self.hidden(self.context(tf.ones((1, 1)))))))
