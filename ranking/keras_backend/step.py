"""A network with its embeddings and optimizers, and the step that `fit` takes."""

from typing import Any

import tensorflow as tf
import tf_keras

from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.core.kernels.hashing import key_of
from ranking.keras_backend.embeddings.choice import choose_engine, uses_cpu_kernels
from ranking.keras_backend.models import build_network
from ranking.keras_backend.optimizers import Optimizer
from ranking.keras_backend.step_context import Step, within


class RankingModel(tf_keras.Model):
    """Packed features to logits [B], with one optimizer for the tables and one for the rest."""

    def __init__(self, config: Config, features: Features) -> None:
        super().__init__(autocast=False)
        self._smoothing = config.trainer.label_smoothing
        self._dropout_key = key_of(config.seed, "dropout") >> 1
        self._uses_kernels = uses_cpu_kernels(config)
        self.embedding_optimizer = Optimizer(config.optimizer.embedding)
        self.embeddings = choose_engine(config, features, self.embedding_optimizer)
        if config.model._target_:  # its initial values are its own
            tf_keras.utils.set_random_seed(key_of(config.seed, "network") % 2**30)
        self.network = build_network(config.model, features)
        dense_optimizer = Optimizer(config.optimizer.dense)
        dense_optimizer.build(self.network.trainable_variables)
        # The real rows of all workers' shares of the coming batch.
        self.global_rows = tf.Variable(1.0, trainable=False)
        if not config.model._target_:  # ours branch on no tensor, and converting takes seconds
            self.__dict__.update(
                train_step=tf.autograph.experimental.do_not_convert(self.train_step)
            )
        self.compile(optimizer=dense_optimizer, jit_compile=False)

    def call(self, features: dict[str, tf.Tensor]) -> tf.Tensor:
        pooled = self.embeddings.pool(features["ids"], features.get("lengths"))
        return self._logits(features["dense"], pooled, training=False)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        features, labels, weights = data
        began = tf.timestamp()  # it depends on nothing, so it runs as the step starts
        with tf.control_dependencies([labels]):
            waited = tf.timestamp() - began
        context = tf.distribute.get_replica_context()
        workers, rank = context.num_replicas_in_sync, context.replica_id_in_sync_group
        key = self._dropout_key + self.optimizer.iterations * workers + tf.cast(rank, tf.int64)
        targets = labels[:, 0] * (1 - self._smoothing) + self._smoothing / 2
        with tf.GradientTape() as tape, within(Step(weights, key, self._uses_kernels)):
            bags = features["ids"], features.get("lengths")
            pooled = self.embeddings.pool(*bags)
            tape.watch(pooled)
            logits = self._logits(features["dense"], pooled, training=True)
            losses = tf.nn.softplus(logits) - targets * logits
            loss = tf.reduce_sum(weights * losses) / self.global_rows
            for penalty in self.network.losses:  # a user's model may have regularizers
                loss += tf.cast(penalty, tf.float32) / workers
        tables, dense = self.embeddings.gradient_sources(pooled), self.network.trainable_variables
        table_grads, dense_grads = tape.gradient(
            loss, (tables, dense), unconnected_gradients=tf.UnconnectedGradients.ZERO
        )
        self.optimizer.apply_gradients(zip(dense_grads, dense, strict=True))
        self.embeddings.update(*bags, table_grads)
        # `fit` sums these over the workers.
        return {"loss": loss, "waited": waited / workers}

    def _logits(self, dense: tf.Tensor, pooled: tf.Tensor, training: bool) -> tf.Tensor:
        logits = self.network(dense, pooled, training=training)
        return tf.reshape(tf.cast(logits, tf.float32), (-1,))
