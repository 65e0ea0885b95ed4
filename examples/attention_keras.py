"""python train.py framework=keras model._target_=examples.attention_keras.Attention"""

import tensorflow as tf
from tf_keras import layers


class Attention(layers.Layer):
    def __init__(self, num_dense: int, num_sparse: int, embedding_dim: int, heads: int = 2) -> None:
        super().__init__()
        self.dense = layers.Dense(embedding_dim)
        self.attention = layers.MultiHeadAttention(heads, embedding_dim // heads)
        self.norm = layers.LayerNormalization()
        self.flatten, self.logit = layers.Flatten(), layers.Dense(1)

    def call(self, dense: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
        x = tf.concat([self.dense(dense)[:, None], embeddings], axis=1)
        x = self.norm(x + self.attention(x, x))
        return self.logit(self.flatten(x))
