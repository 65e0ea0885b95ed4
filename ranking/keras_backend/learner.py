"""A Keras model as the supervisor sees it: state, predictions and the other workers."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from ranking.core.batch import Batch
from ranking.core.checkpoint.state import USERS_PREFIX, State, StateTensor, split_tables
from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.core.schedule import Rates
from ranking.data.loading.to_keras import packed_features
from ranking.keras_backend.embeddings.fused_cpu import CpuTables
from ranking.keras_backend.model import RankingModel


class KerasLearner:
    """Its tensors hold no values until `state()` is initialized or loaded."""

    def __init__(self, config: Config, features: Features, is_bf16: bool = False) -> None:
        self._strategy, self._sizes = tf.distribute.get_strategy(), features.vocab_sizes
        self._is_users = bool(config.model._target_)
        self._is_on_cpu = not (config.cluster.use_gpu or tf.distribute.has_strategy())
        policy = tf_keras.mixed_precision.global_policy()
        tf_keras.mixed_precision.set_global_policy("mixed_bfloat16" if is_bf16 else "float32")
        try:
            with self.on_device():
                self.model = RankingModel(config, features)
        finally:
            tf_keras.mixed_precision.set_global_policy(policy)
        self._predict = tf.function(self.model, autograph=self._is_users, reduce_retracing=True)
        self._settings: tuple[float, ...] = (-1, -1, -1)

    def on_device(self) -> AbstractContextManager[Any]:
        """TensorFlow would take any GPU that it sees."""
        context: AbstractContextManager[Any] = tf.device("CPU:0")
        return context if self._is_on_cpu else nullcontext()

    def state(self) -> State:
        model, state = self.model, {}
        for number, variable in enumerate(model.network.variables):
            layer, kind = f"/{variable.name}".removesuffix(":0").split("/")[-2:]
            if self._is_users:  # whose layers Keras may have named by a count of its own
                name = f"{USERS_PREFIX}{number}.{kind}"
            else:
                name = f"{layer}.{'weight' if kind == 'kernel' else kind}"
            state[name] = self._transposed(variable)
            for slot, values in model.optimizer.slots(variable).items():
                state[f"{name}:{slot}"] = self._transposed(values)
        if isinstance(model.embeddings, CpuTables):
            return state | model.embeddings.state()
        for table, sizes in zip(model.embeddings.tables, model.embeddings.sizes, strict=True):
            features = np.flatnonzero(sizes).tolist()
            state |= split_tables(self._by_rows(table), self._sizes, features)
            for slot, values in model.embedding_optimizer.slots(table).items():
                state |= split_tables(self._by_rows(values), self._sizes, features, f":{slot}")
        return state

    def set_steps_done(self, steps: int) -> None:
        self.model.optimizer.iterations.assign(steps)
        self.model.embedding_optimizer.iterations.assign(steps)

    def prepare_step(self, global_rows: int, rates: Rates) -> None:
        model, settings = self.model, (global_rows, rates.dense, rates.embedding)
        rate_variables = model.optimizer.learning_rate, model.embedding_optimizer.learning_rate
        for variable, value, before in zip(
            (model.global_rows, *rate_variables), settings, self._settings, strict=True
        ):
            if value != before:
                variable.assign(value)
        self._settings = settings

    def predict(self, batch: Batch) -> np.ndarray:
        with self.on_device():
            features = tf.nest.map_structure(tf.constant, packed_features(batch))
            return np.asarray(self._predict(features))

    def gather(self, rows: np.ndarray) -> np.ndarray:
        if self._strategy.num_replicas_in_sync == 1:
            return rows
        # With a marker row in front, as a gather of nothing from every worker crashes.
        marked = np.vstack([np.full((1, rows.shape[1]), np.nan), rows])
        own = self._strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(marked)
        )
        joined = np.asarray(self._strategy.gather(own, axis=0))
        return np.asarray(joined[~np.isnan(joined[:, 0])])

    def _local(self, variable: tf.Variable) -> tf.Variable:
        """This worker's copy, which it can read and write without the others."""
        return self._strategy.experimental_local_results(getattr(variable, "_variable", variable))[
            0
        ]

    def _by_rows(self, variable: tf.Variable) -> StateTensor:
        local = self._local(variable)

        def write(start: int, rows: np.ndarray) -> None:
            numbers = tf.range(start, start + len(rows), dtype=tf.int64)
            local.scatter_update(tf.IndexedSlices(tf.constant(rows), numbers))

        def read(start: int, stop: int) -> np.ndarray:
            return np.asarray(local.sparse_read(tf.range(start, stop, dtype=tf.int64)))

        return StateTensor(tuple(local.shape), read, write)

    def _transposed(self, variable: tf.Variable) -> StateTensor:
        """Keras keeps a matrix as [in, out], and checkpoints as [out, in]."""
        local = self._local(variable)

        def matrix() -> np.ndarray:
            return np.array(np.atleast_1d(local.numpy()).T, np.float32)

        def write(start: int, rows: np.ndarray) -> None:
            values = matrix()
            values[start : start + len(rows)] = rows
            local.assign(values.T.reshape(local.shape).astype(local.dtype.as_numpy_dtype))

        shape = tuple(local.shape)[::-1] or (1,)
        return StateTensor(shape, lambda start, stop: matrix()[start:stop], write)
