"""FCN, first called DCNv3 (Li et al., 2024)."""

import tensorflow as tf
from tf_keras import layers

from ranking.core.checkpoint import initializers
from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.core.network_contract import Mean
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.dropout import Dropout
from ranking.keras_backend.layers.layer_norm import LayerNorm
from ranking.keras_backend.layers.linear import Linear
from ranking.keras_backend.losses import Outputs, cross_entropy


class Model(layers.Layer):
    """The mean of two stacks of cross layers. One crosses x with itself, the other with x0."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom = Bottom(config, features)
        width, rate = self.bottom.flat_width, config.setting("second_dropout")
        self.exponential = [
            Cross(width, config.dropout, f"exponential.{index}")
            for index in range(config.setting("exponential_layers"))
        ]
        self.linear = [
            Cross(width, config.dropout if rate is None else rate, f"linear.{index}")
            for index in range(config.setting("linear_layers"))
        ]
        self.logit, self.second_logit = Linear(1, "logit"), Linear(1, "second_logit")

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> Outputs:
        halves = tf.split(self.bottom(dense, embeddings), 2, axis=2)
        x = y = x0 = self.bottom.flat(tf.stack(halves, axis=1))
        for layer in self.exponential:
            x = layer(x, x)
        for layer in self.linear:
            y = layer(x0, y)
        first, second = self.logit(x)[:, 0], self.second_logit(y)[:, 0]
        return {"logits": (first + second) / 2, "first": first, "second": second}

    def loss(self, outputs: Outputs, labels: tf.Tensor, mean: Mean) -> tf.Tensor:
        """Tri-BCE: a stack's own loss counts by how far it exceeds that of both."""
        loss, *own = (
            mean(cross_entropy(outputs[n], labels)) for n in ("logits", "first", "second")
        )
        return loss + sum(tf.nn.relu(one - loss) * one for one in own)


class Cross(layers.Layer):
    """dropout(x + other ⊙ ([c, c ⊙ ReLU(norm(c))] + b)), with c = W x of half the width."""

    def __init__(self, width: int, rate: float, name: str) -> None:
        super().__init__(name=name)
        self.down = Linear(width // 2, f"{name}.down", bias=False)
        self.norm = LayerNorm(width // 2, f"{name}.norm")
        self.bias, self.dropout = (
            self.add_weight("bias", (width,)),
            Dropout(rate, f"{name}.dropout"),
        )
        self.initializers = {"bias": initializers.uniform(0, 1)}

    def call(self, other: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        c = self.down(x)
        crossed = tf.concat([c, c * tf.nn.relu(self.norm(c))], axis=1) + self.bias
        return self.dropout(x + other * crossed)
