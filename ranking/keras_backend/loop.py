"""Training through Keras's own `model.fit`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import tensorflow as tf
import tf_keras

from ranking.core.batch import Batch
from ranking.core.config.settings import Config
from ranking.core.errors import ConfigError
from ranking.core.features import Features
from ranking.core.system.machine import keep_freed_memory
from ranking.data.loading.to_keras import packed_dataset
from ranking.keras_backend.learner import KerasLearner
from ranking.keras_backend.strategy import mirrored_strategy
from ranking.training.events import Reporter
from ranking.training.job import Job, Worker
from ranking.training.supervisor import Supervisor


def start_learner(config: Config, features: Features, worker: Worker) -> KerasLearner:
    """With this worker's threads, on its device, and mirrored if there are others."""
    if worker.threads:
        tf.config.threading.set_intra_op_parallelism_threads(worker.threads)
    has_bf16 = _choose_gpu() if config.cluster.use_gpu else False
    is_bf16 = {"auto": has_bf16, "bf16": True, "fp32": False}[config.trainer.precision]
    with nullcontext() if worker.count == 1 else mirrored_strategy().scope():
        return KerasLearner(config, features, is_bf16)


def train(job: Job, worker: Worker, reporter: Reporter) -> None:
    learner = start_learner(job.config, job.features, worker)
    with learner.on_device(), Supervisor(job, worker, learner, reporter, _trace) as supervisor:
        if not supervisor.is_over:
            _fit(job, worker, learner, supervisor)
        supervisor.finish()


def _fit(job: Job, worker: Worker, learner: KerasLearner, supervisor: Supervisor) -> None:
    failures: list[Exception] = []

    def batches() -> Iterator[Batch]:
        try:
            yield from job.train_feed(worker, supervisor.step).batches()
        except Exception as error:
            failures.append(error)  # TensorFlow would keep only its text
            raise

    dataset = packed_dataset(batches())
    if job.config.trainer.cached_batch:
        dataset = dataset.cache().repeat()
    if worker.count > 1:  # `fit` would take these for global batches, and split them again
        own_share, strategy = dataset, learner.model.distribute_strategy
        dataset = strategy.distribute_datasets_from_function(lambda context: own_share)
    learner.set_steps_done(supervisor.step)
    try:
        learner.model.fit(
            dataset,
            steps_per_epoch=job.total_steps - supervisor.step,
            callbacks=[_Supervised(job, learner, supervisor)],
            verbose=0,
        )
    except tf.errors.OpError:
        if failures:
            raise failures[0] from None
        raise
    except Exception as error:
        if mistake := _first_mistake(error):
            raise mistake from None
        raise


def _first_mistake(error: BaseException | None) -> ConfigError | None:
    """As it was raised. AutoGraph and Keras raise it anew, with a traceback in its text."""
    if error is None:
        return None
    return _first_mistake(error.__context__) or (error if isinstance(error, ConfigError) else None)


class _Supervised(tf_keras.callbacks.Callback):
    def __init__(self, job: Job, learner: KerasLearner, supervisor: Supervisor) -> None:
        super().__init__()
        self._job, self._learner, self._supervisor = job, learner, supervisor

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        rows = self._job.rows_in(self._supervisor.step)
        self._learner.prepare_step(rows, self._supervisor.rates())

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch == 0:  # not before, as `from_generator` tells the C library the opposite
            keep_freed_memory()
        self._supervisor.after_step(logs["loss"], float(logs["waited"]))
        self.model.stop_training = self._supervisor.is_over


def _trace(folder: Path) -> AbstractContextManager[Any]:
    profile: AbstractContextManager[Any] = tf.profiler.experimental.Profile(str(folder))
    return profile


def _choose_gpu() -> bool:
    """Leaves only this worker's GPU in view, and says whether it computes in bf16."""
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        raise ConfigError(
            "cluster.use_gpu=true, but TensorFlow finds no GPU. "
            "Run `scripts/setup gpu-keras` in a clone, or set cluster.use_gpu=false."
        )
    tf.config.set_visible_devices(gpus[0], "GPU")
    details = tf.config.experimental.get_device_details(gpus[0])
    return bool(details.get("compute_capability", (0, 0)) >= (8, 0))
