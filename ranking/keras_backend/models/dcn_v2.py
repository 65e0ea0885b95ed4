"""DCN-v2 (Wang et al., 2021)."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.cross import CrossLayer
from ranking.keras_backend.layers.linear import Linear
from ranking.keras_backend.layers.mlp import Mlp


class Model(layers.Layer):
    """Cross layers over all the vectors, with an MLP after them (stacked) or beside (parallel)."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.is_parallel = config.structure == "parallel"
        self.bottom = Bottom(config, features)
        self.repeated = config.width if config.concat_dense and features.num_dense else 0
        self.cross = [
            CrossLayer(
                self.bottom.flat_width, config.cross_rank, config.cross_init, f"cross.{index}"
            )
            for index in range(config.cross_layers)
        ]
        self.top = Mlp(config.top_mlp, "top", config)
        self.logit = Linear(1, name="logit")

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        x = x0 = self.bottom.flat(self.bottom(dense, embeddings))
        for layer in self.cross:
            x = layer(x0, x)
        if self.repeated:
            x = tf.concat([x0[:, : self.repeated], x], axis=1)
        x = tf.concat([x, self.top(x0)], axis=1) if self.is_parallel else self.top(x)
        return self.logit(x)[:, 0]
