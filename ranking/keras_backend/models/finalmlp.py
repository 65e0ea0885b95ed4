"""FinalMLP (Mao et al., 2023)."""

from dataclasses import replace

import tensorflow as tf
from tf_keras import layers

from ranking.core.checkpoint import initializers
from ranking.core.config.model import ModelConfig
from ranking.core.features import Features
from ranking.keras_backend.layers.bottom import Bottom
from ranking.keras_backend.layers.linear import Linear
from ranking.keras_backend.layers.mlp import Mlp


class Model(layers.Layer):
    """Two MLPs, each behind a gate on the input, joined by a bilinear form for each head."""

    def __init__(self, config: ModelConfig, features: Features) -> None:
        super().__init__()
        self.bottom, self.width = Bottom(config, features), config.width
        width, rate = self.bottom.flat_width, config.setting("second_dropout")
        keys = config.declaration.second_vectors if config.setting("gates") else ()
        self.gates = [
            Gate(config, features, key, width, f"gates.{n}") for n, key in enumerate(keys)
        ]
        self.top = Mlp(config.top_mlp, "top", config)
        of_second = config if rate is None else replace(config, dropout=rate)
        self.second = Mlp(config.second_mlp, "second", of_second)
        self.heads = heads = config.fusion_heads
        self.head_widths = config.top_mlp[-1] // heads, config.second_mlp[-1] // heads
        self.bilinear = Linear(config.top_mlp[-1], name="bilinear", bias=False)
        self.bilinear.build((None, self.head_widths[1]))  # only its matrix is used
        if scale := config.setting("fusion_init_scale"):
            self.bilinear.initializers["kernel"] = initializers.normal(scale)
        self.logit = Linear(1, name="logit")

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        x = self.bottom.flat(self.bottom(dense, embeddings[:, :, : self.width]))
        gated = [x * gate(embeddings) for gate in self.gates] or [x, x]
        first, second = self.top(gated[0]), self.second(gated[1])
        one, other = self.head_widths
        blocks = tf.reshape(self.bilinear.kernel, (other, self.heads, one))
        mixed = tf.einsum("jhi,bhj->bhi", blocks, tf.reshape(second, (-1, self.heads, other)))
        linear = self.logit(tf.concat([first, second], axis=1))[:, 0]
        return linear + tf.reduce_sum(first * tf.reshape(mixed, (-1, self.heads * one)), axis=1)


class Gate(layers.Layer):
    """2 sigmoid(MLP(c)). c is the second vectors of its columns or, with none, a learned vector."""

    def __init__(
        self, config: ModelConfig, features: Features, key: str, width: int, name: str
    ) -> None:
        super().__init__(name=name)
        widths = config.table_widths(features.num_sparse)
        self.places = [(at, widths[at]) for at in config.columns(key, features)]
        if not self.places:
            self.context = Linear(config.width, bias=False, name=f"{name}.context")
        self.hidden = Mlp(config.gate_mlp, f"{name}.hidden")
        self.out = Linear(width, name=f"{name}.out")

    def call(self, embeddings: tf.Tensor) -> tf.Tensor:
        vectors = [embeddings[:, at, own : 2 * own] for at, own in self.places]
        context = tf.concat(vectors, axis=1) if vectors else self.context(tf.ones((1, 1)))
        return 2 * tf.sigmoid(self.out(self.hidden(context)))
