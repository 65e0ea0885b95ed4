"""MaskNet, in its parallel form (Wang et al., 2021)."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.dropout import Dropout
from ranking.keras_backend.layers.layer_norm import LayerNorm
from ranking.keras_backend.layers.linear import Linear
from ranking.keras_backend.layers.mlp import Mlp


class Model(layers.Layer):
    """An MLP over blocks, each of which masks the vectors by what they hold."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.blocks = [
            Block(self.bottom.flat_width, config, f"blocks.{index}")
            for index in range(config.setting("mask_blocks"))
        ]
        self.top = Mlp(config.top_mlp, "top", config)
        self.logit = Linear(1, name="logit")

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        x = self.bottom.flat(self.bottom(dense, embeddings))
        return self.logit(self.top(tf.concat([block(x) for block in self.blocks], axis=1)))[:, 0]


class Block(layers.Layer):
    """dropout(ReLU(norm(W (mask(x) ⊙ x)))): [B, inputs] -> [B, block_width]."""

    def __init__(self, inputs: int, config: ModelConfig, name: str) -> None:
        super().__init__(name=name)
        width = config.setting("block_width")
        self.hidden = Mlp([max(1, int(inputs * config.setting("mask_ratio")))], f"{name}.hidden")
        self.mask = Linear(inputs, f"{name}.mask")
        self.out = Linear(width, f"{name}.out", bias=False)
        self.norm = (
            LayerNorm(width, f"{name}.norm") if config.setting("layer_norm") else tf.identity
        )
        self.dropout = Dropout(config.dropout, f"{name}.dropout")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.dropout(tf.nn.relu(self.norm(self.out(self.mask(self.hidden(x)) * x))))
