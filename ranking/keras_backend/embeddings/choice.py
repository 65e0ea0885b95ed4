"""Which engine a run gets."""

from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.keras_backend.embeddings.engine import Engine
from ranking.keras_backend.embeddings.fused_cpu import CpuEngine
from ranking.keras_backend.embeddings.reference import ReferenceEngine
from ranking.keras_backend.strategy import unmirrored


def uses_cpu_kernels(config: Config) -> bool:
    return config.trainer.embedding_kernels == "fused" and not config.cluster.use_gpu


def choose_engine(config: Config, features: Features) -> Engine:
    both = config.optimizer
    needs_variables = both.embedding.updates_all_rows or both.clip_norm or config.trainer.ema_decay
    kind = CpuEngine if uses_cpu_kernels(config) and not needs_variables else ReferenceEngine
    return unmirrored(lambda: kind(config, features))
