"""python train.py model._target_=examples.cross_keras3.Cross"""

import keras
from keras import layers, ops


class Cross(keras.Layer):
    def __init__(self, num_dense: int, num_sparse: int, embedding_dim: int, depth: int = 2) -> None:
        super().__init__()
        width = num_dense + num_sparse * embedding_dim
        decay = keras.regularizers.L2(1e-5)
        self.crosses = [layers.Dense(width, kernel_regularizer=decay) for _ in range(depth)]
        self.norm, self.dropout = layers.BatchNormalization(momentum=0.9), layers.Dropout(0.1)
        self.top = keras.Sequential([layers.Dense(32, "relu"), layers.Dense(1)])

    def call(self, dense, embeddings):
        x = x0 = self.norm(ops.hstack([dense, ops.reshape(embeddings, (ops.shape(dense)[0], -1))]))
        for cross in self.crosses:
            x = x + x0 * cross(x)
        return self.top(self.dropout(x))
