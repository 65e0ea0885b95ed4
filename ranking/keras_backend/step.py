"""A network with its embeddings and optimizers, and the step that `fit` takes."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tf_keras

from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.core.kernels.hashing import key_of
from ranking.core.network_contract import (
    has_own_loss,
    logits_in,
    own_loss,
    takes_ids,
    without_gradient,
)
from ranking.keras_backend.averaging import MovingAverage
from ranking.keras_backend.collectives import bags_of_all_workers, sum_across_workers
from ranking.keras_backend.embeddings.bags import by_row
from ranking.keras_backend.embeddings.choice import choose_engine, uses_cpu_kernels
from ranking.keras_backend.embeddings.reference import ReferenceEngine
from ranking.keras_backend.losses import cross_entropy
from ranking.keras_backend.models import build_network
from ranking.keras_backend.optimizers import Optimizer, Update, clipped
from ranking.keras_backend.step_context import Step, within


class RankingModel(tf_keras.Model):
    """Packed features to logits [B], with one optimizer for the tables and one for the rest."""

    def __init__(self, config: Config, features: Features) -> None:
        super().__init__(autocast=False)
        self._smoothing, self._clip_norm = (
            config.trainer.label_smoothing,
            config.optimizer.clip_norm,
        )
        self._dropout_key = key_of(config.seed, "dropout") >> 1
        self._uses_kernels = uses_cpu_kernels(config)
        self.embeddings = choose_engine(config, features)
        if config.model._target_:  # its initial values are its own
            tf_keras.utils.set_random_seed(key_of(config.seed, "network") % 2**30)
        self.network = build_network(config.model, features)
        dense_optimizer = Optimizer(config.optimizer.dense)
        dense_optimizer.build(self.network.trainable_variables)
        self._takes_ids, self._decay = (
            takes_ids(self.network.call, "training"),
            config.trainer.ema_decay,
        )
        self.average = MovingAverage(self.network.variables, self._decay)
        # The real rows of all workers' shares of the coming batch.
        self.global_rows = tf.Variable(1.0, trainable=False)
        if not config.model._target_:  # ours branch on no tensor, and converting takes seconds
            self.__dict__.update(
                train_step=tf.autograph.experimental.do_not_convert(self.train_step)
            )
        self.compile(optimizer=dense_optimizer, jit_compile=False)

    def call(self, features: dict[str, tf.Tensor]) -> tf.Tensor:
        pooled = self.embeddings.pool(features["ids"], features.get("lengths"))
        return _flat_logits(self._outputs(features, pooled, training=False), pooled.shape[0])

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        features, labels, weights = data
        began = tf.timestamp()  # it depends on nothing, so it runs as the step starts
        with tf.control_dependencies([labels]):
            waited = tf.timestamp() - began
        context = tf.distribute.get_replica_context()
        workers, rank = context.num_replicas_in_sync, context.replica_id_in_sync_group
        key = self._dropout_key + self.optimizer.iterations * workers + tf.cast(rank, tf.int64)
        targets = labels[:, 0] * (1 - self._smoothing) + self._smoothing / 2
        bags = features["ids"], features.get("lengths")
        pooled = self.embeddings.pool(*bags)
        with tf.GradientTape() as tape, within(Step(weights, key, self._uses_kernels)):
            tape.watch(pooled)
            outputs = self._outputs(features, pooled, training=True)
            loss = self._share_of_loss(outputs, targets, weights, workers)
            for penalty in self.network.losses:  # a user's model may have regularizers
                loss += tf.cast(penalty, tf.float32) / workers
        dense = self.network.trainable_variables
        grads = tape.gradient(loss, [pooled, *dense])
        if all(gradient is None for gradient in grads):
            raise without_gradient()
        of_pooled, *of_dense = (
            tf.zeros_like(source) if gradient is None else gradient
            for gradient, source in zip(grads, [pooled, *dense], strict=True)
        )
        self._update(list(zip(of_dense, dense, strict=True)), bags_of_all_workers(*bags, of_pooled))
        # `fit` sums these over the workers.
        return {"loss": loss, "waited": waited / workers}

    def _update(
        self, of_dense: list[Update], of_bags: tuple[tf.Tensor, tf.Tensor | None, tf.Tensor]
    ) -> None:
        engine, of_dense = self.embeddings, self.optimizer.aggregate_gradients(of_dense)
        if self._clip_norm:
            assert isinstance(engine, ReferenceEngine)
            of_dense, of_tables = clipped([of_dense, engine.gradients(*of_bags)], self._clip_norm)
            engine.optimizer.apply_to_tables(of_tables)
        else:
            engine.update(*of_bags)
        self.optimizer.apply_gradients(of_dense, skip_gradients_aggregation=True)
        if self._decay:
            assert isinstance(engine, ReferenceEngine)
            for average in (self.average, engine.average):
                average.update(engine.optimizer.iterations)

    def _share_of_loss(
        self, outputs: Any, targets: tf.Tensor, weights: tf.Tensor, workers: int
    ) -> tf.Tensor:
        """The workers' shares add up to the loss, and so do their gradients."""
        logits = _flat_logits(outputs, targets.shape[0])
        if not has_own_loss(self.network):
            return tf.reduce_sum(weights * cross_entropy(logits, targets)) / self.global_rows

        def mean(values: tf.Tensor) -> tf.Tensor:
            values = tf.where(weights > 0, tf.reshape(tf.cast(values, tf.float32), (-1,)), 0.0)
            return sum_across_workers(tf.reduce_sum(weights * values)) / self.global_rows

        loss = own_loss(self.network, outputs, targets, mean, tf.Tensor)
        return tf.reshape(tf.cast(loss, tf.float32), ()) / workers

    def _outputs(self, features: dict[str, tf.Tensor], pooled: tf.Tensor, training: bool) -> Any:
        further = (
            {"ids": by_row(features["ids"], features.get("lengths"))} if self._takes_ids else {}
        )
        outputs = self.network(features["dense"], pooled, training=training, **further)
        if isinstance(outputs, Mapping):
            return {name: _in_fp32(values) for name, values in outputs.items()}
        return _in_fp32(outputs)


def _flat_logits(outputs: Any, rows: int | None) -> tf.Tensor:
    return tf.reshape(tf.cast(logits_in(outputs, rows), tf.float32), (-1,))


def _in_fp32(values: Any) -> Any:
    is_float = tf.is_tensor(values) and values.dtype.is_floating
    return tf.cast(values, tf.float32) if is_float else values
