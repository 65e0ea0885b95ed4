"""QNN-alpha (Li et al., 2025)."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.core.network_contract import Mean
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.dropout import Dropout
from ranking.keras_backend.layers.linear import Linear
from ranking.keras_backend.losses import Outputs, self_distillation


class Model(layers.Layer):
    """Quadratic layers, dropout(x + x ⊙ Σᵣ dropout(ReLU(Wᵣ x + bᵣ))).

    It trains on the mean probability of two passes, each of which also learns from that.
    """

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom, self.terms = Bottom(config, features), config.setting("quadratic_terms")
        numbers, width = range(config.setting("quadratic_layers")), self.bottom.flat_width
        self.quadratic = [Linear(self.terms * width, f"quadratic.{n}", relu=True) for n in numbers]
        self.dropouts = [Dropout(config.dropout, f"dropout.{n}") for n in range(2 * len(numbers))]
        self.logit, self.has_dropout = Linear(1, "logit"), config.dropout > 0

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor, training: bool = False) -> Outputs:
        x = self.bottom.flat(self.bottom(dense, embeddings))
        if not training:
            return {"logits": self._one_pass(x)}
        if self.has_dropout:  # as one batch, since a layer draws one mask a step
            both = tf.reshape(self._one_pass(tf.concat([x, x], axis=0)), (2, -1))
        else:
            both = tf.stack([self._one_pass(x)] * 2)
        click, other = (tf.reduce_logsumexp(tf.math.log_sigmoid(s * both), 0) for s in (1, -1))
        return {"logits": click - other, "first": both[0], "second": both[1]}

    def loss(self, outputs: Outputs, labels: tf.Tensor, mean: Mean) -> tf.Tensor:
        return self_distillation(outputs, labels, mean)

    def _one_pass(self, x: tf.Tensor) -> tf.Tensor:
        for index, layer in enumerate(self.quadratic):
            terms = tf.reshape(self.dropouts[2 * index](layer(x)), (-1, self.terms, x.shape[1]))
            x = self.dropouts[2 * index + 1](x + x * tf.reduce_sum(terms, axis=1))
        return tf.cast(self.logit(x)[:, 0], tf.float32)
