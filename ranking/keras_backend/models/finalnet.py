"""FinalNet (Zhu et al., 2023)."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.checkpoint import initializers
from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.core.network_contract import Mean
from ranking.keras_backend.layers.batch_norm import BatchNorm
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.dropout import Dropout
from ranking.keras_backend.layers.linear import Linear
from ranking.keras_backend.losses import Outputs, cross_entropy, self_distillation


class Model(layers.Layer):
    """The mean of two blocks of factorized layers, which also learn from it. Or the first alone."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom, self.distills = Bottom(config, features), config.setting("distill")
        self.gate = (
            FieldGate(features.num_vectors, "gate") if config.setting("field_gate") else tf.identity
        )
        self.top = _block(config.top_mlp, config, "top", "logit")
        self.has_second = bool(config.second_mlp)
        if self.has_second:
            self.second = _block(config.second_mlp, config, "second", "second_logit")

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> Outputs:
        vectors = self.bottom(dense, embeddings)
        first = _logits(self.top, self.gate(vectors))
        if not self.has_second:
            return {"logits": first}
        second = _logits(self.second, vectors)
        return {"logits": (first + second) / 2, "first": first, "second": second}

    def loss(self, outputs: Outputs, labels: tf.Tensor, mean: Mean) -> tf.Tensor:
        if self.has_second and self.distills:
            return self_distillation(outputs, labels, mean)
        return mean(cross_entropy(outputs["logits"], labels))


def _block(sizes: tuple[int, ...], config: ModelConfig, name: str, last: str) -> list[layers.Layer]:
    hidden = [Factorized(size, config, f"{name}.{index}") for index, size in enumerate(sizes)]
    return [*hidden, Linear(1, last)]


def _logits(block: list[layers.Layer], vectors: tf.Tensor) -> tf.Tensor:
    x = tf.reshape(vectors, (-1, vectors.shape[1] * vectors.shape[2]))
    for layer in block:
        x = layer(x)
    return x[:, 0]


class Factorized(layers.Layer):
    """dropout(ReLU(norm([u, u ⊙ v]))), for the halves u and v of W x + b."""

    def __init__(self, outputs: int, config: ModelConfig, name: str) -> None:
        super().__init__()
        self.linear = Linear(outputs, name)
        self.norm = BatchNorm(outputs, f"{name}.norm") if config.batch_norm else tf.identity
        self.dropout = Dropout(config.dropout, f"{name}.dropout")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        u, v = tf.split(self.linear(x), 2, axis=1)
        return self.dropout(tf.nn.relu(self.norm(tf.concat([u, u * v], axis=1))))


class FieldGate(layers.Layer):
    """[E, E ⊙ (G E + c)], where G mixes the vectors: [B, N, width] -> [B, 2N, width]."""

    def __init__(self, count: int, name: str) -> None:
        super().__init__(name=name)
        self.kernel = self.add_weight("kernel", (count, count))
        self.bias = self.add_weight("bias", (count,))
        self.initializers = {"kernel": initializers.zeros, "bias": initializers.ones}

    def call(self, x: tf.Tensor) -> tf.Tensor:
        gates = tf.einsum("bje,ji->bie", x, self.kernel) + self.bias[:, None]
        return tf.concat([x, x * gates], axis=1)
