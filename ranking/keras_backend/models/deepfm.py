"""DeepFM (Guo et al., 2017)."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.first_order import FirstOrder
from ranking.keras_backend.layers.linear import Linear
from ranking.keras_backend.layers.mlp import Mlp
from ranking.keras_backend.layers.pairs import sum_of_pairs


class Model(layers.Layer):
    """A factorization machine beside an MLP, on the same vectors."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        self.wide = FirstOrder(features.num_dense, "wide")
        self.top = Mlp(config.top_mlp, "top", config)
        self.logit = Linear(1, name="logit")

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        vectors = self.bottom(dense, embeddings[:, :, :-1])
        deep = self.logit(self.top(self.bottom.flat(vectors)))[:, 0]
        return self.wide(dense, embeddings) + sum_of_pairs(vectors) + deep
