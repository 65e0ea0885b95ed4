"""GDCN (Wang et al., 2023)."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.linear import Linear
from ranking.keras_backend.layers.mlp import Mlp


class Model(layers.Layer):
    """Gated cross layers, x + x0 ⊙ (W x + b) ⊙ sigmoid(G x), with an MLP after them or beside."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.is_parallel = config.structure == "parallel"
        self.bottom = Bottom(config, features)
        width, numbers, init = self.bottom.flat_width, range(config.cross_layers), config.cross_init
        self.cross = [Linear(width, f"cross.{index}", init=init) for index in numbers]
        self.gates = [Linear(width, f"gates.{index}", bias=False, init=init) for index in numbers]
        self.top = Mlp(config.top_mlp, "top", config)
        self.logit = Linear(1, name="logit")

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        x = x0 = self.bottom.flat(self.bottom(dense, embeddings))
        for cross, gate in zip(self.cross, self.gates, strict=True):
            x += x0 * cross(x) * tf.sigmoid(gate(x))
        x = tf.concat([x, self.top(x0)], axis=1) if self.is_parallel else self.top(x)
        return self.logit(x)[:, 0]
