"""A Keras model as the loop and the supervisor see it: steps, state, predictions and workers."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from ranking.core.batch import Batch
from ranking.core.checkpoint.state import State
from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.core.network_contract import takes_ids
from ranking.core.schedule import Rates
from ranking.data.loading.to_keras import packed_features
from ranking.keras_backend.collectives import concatenate_across_workers
from ranking.keras_backend.cpu_prediction import CpuPrediction
from ranking.keras_backend.embeddings.fused_cpu import CpuEngine
from ranking.keras_backend.state import network_state
from ranking.keras_backend.step import RankingModel


class KerasLearner:
    """Its tensors hold no values until `state()` is initialized or loaded."""

    def __init__(self, config: Config, features: Features, is_bf16: bool = False) -> None:
        self._strategy = tf.distribute.get_strategy()
        self._is_users = bool(config.model._target_)
        self._is_on_cpu = not (config.cluster.use_gpu or tf.distribute.has_strategy())
        if config.cluster.use_gpu:  # TF32, which is on by default, keeps 10 of fp32's 23 bits
            tf.config.experimental.enable_tensor_float_32_execution(is_bf16)
        policy = tf_keras.mixed_precision.global_policy()
        tf_keras.mixed_precision.set_global_policy("mixed_bfloat16" if is_bf16 else "float32")
        try:
            with self.on_device():
                self.model = RankingModel(config, features)
        finally:
            tf_keras.mixed_precision.set_global_policy(policy)
        trained = self.model.network.trainable_variables
        self.dense_parameters: int = sum(variable.shape.num_elements() for variable in trained)
        self._predict = tf.function(self.model, autograph=self._is_users, reduce_retracing=True)
        engine, network, self._predict_on_cpu = self.model.embeddings, self.model.network, None
        is_plain = not (self._is_users or takes_ids(network.call, "training"))
        if self._is_on_cpu and is_plain and isinstance(engine, CpuEngine):
            self._predict_on_cpu = CpuPrediction(engine, network)
        self._settings: tuple[float, ...] = (-1, -1, -1)

    def on_device(self) -> AbstractContextManager[Any]:
        """TensorFlow would take any GPU that it sees."""
        context: AbstractContextManager[Any] = tf.device("CPU:0")
        return context if self._is_on_cpu else nullcontext()

    def state(self) -> State:
        model = self.model
        weights = network_state(
            model.network, model.optimizer, model.average, self._strategy, self._is_users
        )
        return weights | model.embeddings.state()

    def set_steps_done(self, steps: int) -> None:
        self.model.optimizer.iterations.assign(steps)
        self.model.embeddings.optimizer.iterations.assign(steps)

    def prepare_step(self, global_rows: int, rates: Rates) -> None:
        model, settings = self.model, (global_rows, rates.dense, rates.embedding)
        rate_variables = model.optimizer.learning_rate, model.embeddings.optimizer.learning_rate
        for variable, value, before in zip(
            (model.global_rows, *rate_variables), settings, self._settings, strict=True
        ):
            if value != before:
                variable.assign(value)
        self._settings = settings

    def predict(self, batch: Batch) -> np.ndarray:
        if self._predict_on_cpu:
            return self._predict_on_cpu(batch)
        with self.on_device():
            features = tf.nest.map_structure(tf.constant, packed_features(batch))
            return np.asarray(self._predict(features))

    def gather(self, rows: np.ndarray) -> np.ndarray:
        if self._strategy.num_replicas_in_sync == 1:
            return rows
        return concatenate_across_workers(rows, self._strategy)
