"""Which engine a run gets."""

import tensorflow as tf

from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.keras_backend.embeddings.engine import Engine
from ranking.keras_backend.embeddings.fused_cpu import CpuEngine
from ranking.keras_backend.embeddings.reference import ReferenceEngine
from ranking.keras_backend.optimizers import Optimizer


def uses_cpu_kernels(config: Config) -> bool:
    return config.trainer.embedding_kernels == "fused" and not config.cluster.use_gpu


def choose_engine(config: Config, features: Features, optimizer: Optimizer) -> Engine:
    # Workers cannot gather bags of any length, as a gather of no ids crashes them.
    can_share = features.bag_sizes or not tf.distribute.has_strategy()
    both = config.optimizer
    needs_variables = both.embedding.updates_all_rows or both.clip_norm or config.trainer.ema_decay
    if uses_cpu_kernels(config) and can_share and not needs_variables:
        return CpuEngine(config, features, optimizer)
    return ReferenceEngine(config, features, optimizer)
