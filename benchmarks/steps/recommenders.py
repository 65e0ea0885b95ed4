"""TF Recommenders' ranking model, with each of its two kinds of embedding layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs
import tf_keras

from benchmarks.steps.workload import EPSILON, Workload


class _KerasTables(tf_keras.layers.Layer):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        width = work.config.model.width
        self.tables = [tf_keras.layers.Embedding(n, width) for n in work.features.vocab_sizes]

    def call(self, bags: list[tf.Tensor]) -> list[tf.Tensor]:
        return [tf.reduce_sum(table(bag), 1) for table, bag in zip(self.tables, bags, strict=True)]


class WithKerasTables:
    def __init__(self, work: Workload) -> None:
        config, legacy = work.config.model, tf_keras.optimizers.legacy
        # These have fused sparse updates, and Torch's formulas.
        is_sgd = work.config.optimizer.embedding.name == "sgd"
        optimizer = legacy.SGD(work.rate) if is_sgd else legacy.Adagrad(work.rate, 0.0, EPSILON)
        bottom = tfrs.layers.blocks.MLP([*config.bottom_mlp, config.width], final_activation="relu")
        top = tfrs.layers.blocks.MLP([*config.top_mlp, 1])
        loss = tf_keras.losses.BinaryCrossentropy(from_logits=True)
        tables = self._tables(work)
        self._model = tfrs.experimental.models.Ranking(
            tables, bottom, tfrs.layers.feature_interaction.DotInteraction(), top, True,
            tfrs.tasks.Ranking(loss),
        )  # fmt: skip
        self._inputs = [
            {
                "dense_features": tf.constant(batch["dense"]),
                "sparse_features": [self._bag(ids) for ids in work.bags(batch)],
            }
            for batch in work.batches
        ]
        self._labels = [tf.constant(batch["label"]) for batch in work.batches]
        self._model(self._inputs[0])
        self._model.compile(optimizer, jit_compile=False)
        self._step = tf.function(self._model.train_step)
        for feature, table in enumerate(self._table_variables(tables)):
            table.assign(work.table(feature))
        names = [f"bottom.{n}" for n in range(len(config.bottom_mlp) + 1)]
        names += [*(f"top.{n}" for n in range(len(config.top_mlp))), "logit"]
        for name, kernel in zip(names, [*bottom.weights[::2], *top.weights[::2]], strict=True):
            values = work.initial(f"{name}.weight", *kernel.shape[::-1]).T
            if name == "top.0":
                values[config.width :] = values[config.width :][_pairs(work.features.num_vectors)]
            kernel.assign(values)

    def train(self, numbers: Sequence[int]) -> list[float]:
        return [float(self._step((self._inputs[n], self._labels[n]))["loss"]) for n in numbers]

    def logits(self, number: int) -> np.ndarray:
        return np.asarray(self._model(self._inputs[number]))

    def _tables(self, work: Workload) -> Any:
        return _KerasTables(work)

    def _table_variables(self, tables: Any) -> list[tf.Variable]:
        return list(tables.weights)

    def _bag(self, ids: np.ndarray) -> Any:
        return tf.constant(ids)


class WithTpuEmbedding(WithKerasTables):
    """The layer that Model Garden takes for multi-hot input, which also runs on a CPU."""

    def _tables(self, work: Workload) -> Any:
        embedding, width = tf.tpu.experimental.embedding, work.config.model.width
        self._configs = [
            embedding.TableConfig(rows, width, combiner="sum", name=f"table_{feature}")
            for feature, rows in enumerate(work.features.vocab_sizes)
        ]
        features = [embedding.FeatureConfig(table) for table in self._configs]
        return tfrs.layers.embedding.TPUEmbedding(features, optimizer=None)  # which is for TPUs

    def _table_variables(self, tables: Any) -> list[tf.Variable]:
        return [tables.embedding_tables[config] for config in self._configs]

    def _bag(self, ids: np.ndarray) -> Any:
        return tf.SparseTensor(np.argwhere(np.ones_like(ids)), ids.ravel(), ids.shape)


def _pairs(count: int) -> np.ndarray:
    """Where the product has each of its pairs: it puts the dense vector last, and we first."""
    ours = np.roll(np.arange(count), -1)[np.stack(np.tril_indices(count, -1))]
    higher, lower = ours.max(axis=0), ours.min(axis=0)
    return np.asarray(higher * (higher - 1) // 2 + lower)
