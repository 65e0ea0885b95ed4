"""AutoInt+ (Song et al., 2019)."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.dropout import Dropout
from ranking.keras_backend.layers.first_order import FirstOrder
from ranking.keras_backend.layers.layer_norm import LayerNorm
from ranking.keras_backend.layers.linear import Linear
from ranking.keras_backend.layers.mlp import Mlp


class Model(layers.Layer):
    """Self-attention between the vectors, beside an MLP and perhaps a logistic regression."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom, self.width = Bottom(config, features), config.width
        self.wide = FirstOrder(features.num_dense, "wide") if config.has_first_order else None
        width = config.setting("attention_width")
        self.attention = [
            Attention(width if index else self.width, width, config, f"attention.{index}")
            for index in range(config.setting("attention_layers"))
        ]
        self.attention_logit = Linear(1, "attention_logit", bias=False)
        self.top = Mlp(config.top_mlp, "top", config)
        self.logit = Linear(1, name="logit")

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        x = vectors = self.bottom(dense, embeddings[:, :, : self.width])
        for layer in self.attention:
            x = layer(x)
        attended = self.attention_logit(tf.reshape(x, (-1, x.shape[1] * x.shape[2])))
        logits = (attended + self.logit(self.top(self.bottom.flat(vectors))))[:, 0]
        return logits if self.wide is None else logits + self.wide(dense, embeddings)


class Attention(layers.Layer):
    """ReLU(norm(softmax(Q Kᵀ / s) V + x)), head by head: [B, N, inputs] -> [B, N, width]."""

    def __init__(self, inputs: int, width: int, config: ModelConfig, name: str) -> None:
        super().__init__(name=name)
        self.heads, self.width = config.setting("attention_heads"), width
        self.scale = (self.heads / width) ** 0.5 if config.setting("scale_attention") else 1.0
        self.parts = [Linear(width, f"{name}.{n}", bias=False) for n in ("query", "key", "value")]
        self.residual = (
            Linear(width, f"{name}.residual", bias=False) if inputs != width else tf.identity
        )
        self.norm = (
            LayerNorm(width, f"{name}.norm") if config.setting("layer_norm") else tf.identity
        )
        self.dropout = Dropout(config.dropout, f"{name}.dropout")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        by_head = -1, x.shape[1], self.heads, self.width // self.heads
        query, key, value = (tf.reshape(layer(x), by_head) for layer in self.parts)
        shares = tf.nn.softmax(tf.einsum("bihe,bjhe->bhij", query, key) * self.scale)
        mixed = tf.einsum("bhij,bjhe->bihe", self.dropout(shares), value)
        mixed = tf.reshape(mixed, (-1, x.shape[1], self.width))
        return tf.nn.relu(self.norm(mixed + self.residual(x)))
