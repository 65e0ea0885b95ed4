"""Users' models in Keras 3. It imports no TensorFlow, which would choose Keras's backend."""

import keras
import torch
import torch.distributed as dist
from keras import layers, ops, regularizers

# With no seed, one that is made here would also differ from worker to worker.
MADE_AT_IMPORT = keras.initializers.HeNormal(1 + (dist.get_rank() if dist.is_initialized() else 0))


class Penalized(keras.Layer):
    """All that spans the batch or adds to the loss, and nothing that draws."""

    def __init__(self, num_dense, num_sparse, embedding_dim):
        super().__init__()
        self.hidden = layers.Dense(
            3,
            use_bias=False,
            kernel_initializer=MADE_AT_IMPORT,
            kernel_regularizer=regularizers.L2(0.1),
            activity_regularizer=regularizers.L1L2(0.02, 0.03),
        )
        self.again = [self.hidden]
        self.norm = layers.BatchNormalization(momentum=0.8)
        self.logit = layers.Dense(1, kernel_constraint=keras.constraints.MaxNorm(0.5))

    def call(self, dense, embeddings):
        x = self.hidden(embeddings[:, 0]) + self.again[0](embeddings[:, 1])
        y = self.logit(ops.tanh(self.norm(x)))
        self.add_loss(0.3 * ops.sum(ops.abs(self.logit.kernel)))
        return y


class Drawing(keras.Model):
    """Each way to draw, and each way to hold a tensor."""

    def __init__(self, num_dense, num_sparse, embedding_dim):
        super().__init__()
        row = keras.Input((embedding_dim,))
        self.graph = keras.Model(row, layers.Dense(4)(layers.Dense(4)(row)))
        self.noises = {"plain": layers.Dropout(0.3), "seeded": layers.Dropout(0.3, seed=2**24 + 1)}
        self.top = keras.Sequential([layers.GaussianNoise(0.1), layers.Dense(1, use_bias=False)])
        self.of_torch = torch.nn.BatchNorm1d(4, affine=False)
        self.frozen = layers.Dense(4, use_bias=False, trainable=False)
        self.in_training = layers.Dense(4, use_bias=False)
        self.scale = self.add_weight(shape=(), initializer="ones")

    def call(self, dense, embeddings, training=False):
        x = self.frozen(self.of_torch(self.graph(embeddings[:, 0])))
        x = self.noises["plain"](x) + self.noises["seeded"](x)
        if training:
            x = x + self.in_training(keras.random.normal(ops.shape(x)))
        return self.top(x) * self.scale


class OwnLoss(keras.Layer):
    """As those of `own_losses`, with a regularizer in place of the formula's last term."""

    def __init__(self, num_dense, num_sparse, embedding_dim):
        super().__init__()
        half = keras.initializers.Constant(0.5)
        self.scale = self.add_weight(shape=(), initializer=half, regularizer=regularizers.L2(0.1))
        self.of_ids = keras.Variable(ops.linspace(-1.0, 1.0, 7))

    def call(self, dense, embeddings, ids):
        of_ids = ops.sum(ops.take(self.of_ids, ids % 7) * (ids >= 0), axis=1)
        logits = self.scale * ops.sum(embeddings[:, 0], axis=1) + of_ids
        return {"logits": logits, "other": embeddings[:, 1, 0]}

    def loss(self, outputs, labels, mean):
        logits, other = outputs["logits"], outputs["other"]
        loss = mean(ops.softplus(logits) - labels * logits)
        return loss + loss * mean((other - mean(other)) ** 2)


class Mistaken(keras.Layer):
    def __init__(self, num_dense, num_sparse, embedding_dim, mistake):
        super().__init__()
        self.mistake, self.norm = mistake, layers.BatchNormalization()
        penalty = regularizers.OrthogonalRegularizer() if mistake == "activity" else None
        self.logit = layers.Dense(1, activity_regularizer=penalty)

    def call(self, dense, embeddings):
        if self.mistake in ("dense", "embeddings"):
            self.add_loss(ops.mean({"dense": dense, "embeddings": embeddings}[self.mistake]))
        if self.mistake == "rows":
            self.norm(ops.reshape(embeddings, (-1, 2)))
        return self.logit(embeddings[:, 0])


class WithinTorch(torch.nn.Module):
    def __init__(self, num_dense, num_sparse, embedding_dim, is_built=False):
        super().__init__()
        self.logit = layers.Dense(1, kernel_regularizer="l2")
        if is_built:
            self.logit.build((None, embedding_dim))

    def forward(self, dense, embeddings):
        return self.logit(embeddings[:, 0])


class Functional(keras.Model):
    def __init__(self, num_dense, num_sparse, embedding_dim):
        inputs = [keras.Input((num_dense,)), keras.Input((num_sparse, embedding_dim))]
        super().__init__(inputs, layers.Dense(1)(ops.hstack([inputs[0], inputs[1][:, 0]])))


class AlikeKeys(keras.Layer):
    def __init__(self, num_dense, num_sparse, embedding_dim):
        super().__init__()
        self.heads = {"a-b": layers.Dense(1), "a_b": layers.Dense(1)}

    def call(self, dense, embeddings):
        return sum(head(embeddings[:, 0]) for head in self.heads.values())


class BuiltByHand(keras.Layer):
    """As it had to be before we built it. `tests/stored/keras3-v1` is a run of it."""

    def __init__(self, num_dense, num_sparse, embedding_dim):
        super().__init__()
        self.stack = [layers.Dense(embedding_dim, "tanh") for _ in range(11)]
        self.norm, self.dropout = layers.BatchNormalization(), layers.Dropout(0.1)
        self.logit = layers.Dense(1)
        self(torch.zeros(2, num_dense), torch.zeros(2, num_sparse, embedding_dim))

    def call(self, dense, embeddings):
        x = ops.sum(embeddings, axis=1)
        for layer in self.stack:
            x = x + layer(x)
        return self.logit(self.dropout(self.norm(x)))


def unchanged(batch):
    """As `data.collate_fn`, it makes a worker import this module before it builds the model."""
    return {}
