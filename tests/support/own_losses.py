"""One user's model in each framework, with ids, two outputs and a loss that is no plain mean."""

import numpy as np
import tensorflow as tf
import torch
from tf_keras import layers

ID_ROWS = 7


def formula(outputs, labels, mean, softplus, scale):
    """With a mean inside a mean, a product of means, and a term of a parameter alone."""
    logits, other = outputs["logits"], outputs["other"]
    loss = mean(softplus(logits) - labels * logits)
    return loss + loss * mean((other - mean(other)) ** 2) + 0.1 * scale**2


def by_hand(pooled, ids, scale=0.5):
    flat = ids.reshape(len(ids), -1)
    of_ids = (np.linspace(-1, 1, ID_ROWS)[flat % ID_ROWS] * (flat >= 0)).sum(axis=1)
    return {"logits": scale * pooled[:, 0].sum(axis=1) + of_ids, "other": pooled[:, 1, 0]}


class InTorch(torch.nn.Module):
    def __init__(self, num_dense, num_sparse, embedding_dim):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(0.5))
        self.of_ids = torch.nn.Parameter(torch.linspace(-1, 1, ID_ROWS))

    def forward(self, dense, embeddings, ids):
        flat = ids.flatten(1)
        of_ids = (self.of_ids[flat % ID_ROWS] * (flat >= 0)).sum(dim=1)
        logits = self.scale * embeddings[:, 0].sum(dim=1) + of_ids
        return {"logits": logits, "other": embeddings[:, 1, 0]}

    def loss(self, outputs, labels, mean):
        return formula(outputs, labels, mean, torch.nn.functional.softplus, self.scale)


class InKeras(layers.Layer):
    def __init__(self, num_dense, num_sparse, embedding_dim):
        super().__init__()
        self.scale = tf.Variable(0.5, name="scale")
        self.of_ids = tf.Variable(tf.linspace(-1.0, 1.0, ID_ROWS), name="of_ids")

    def call(self, dense, embeddings, ids):
        flat = tf.reshape(ids, (tf.shape(ids)[0], -1))
        of_ids = tf.gather(self.of_ids, flat % ID_ROWS) * tf.cast(flat >= 0, tf.float32)
        logits = self.scale * tf.reduce_sum(embeddings[:, 0], 1) + tf.reduce_sum(of_ids, 1)
        return {"logits": logits, "other": embeddings[:, 1, 0]}

    def loss(self, outputs, labels, mean):
        return formula(outputs, labels, mean, tf.nn.softplus, self.scale)


TARGETS = {"torch": f"{__name__}.InTorch", "keras": f"{__name__}.InKeras"}
