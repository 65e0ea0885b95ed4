"""A Keras and Torch training harness for the Criteo click-prediction benchmark.

The names below and those of `ranking.data` are the public interface. Other modules are internal.
"""

from ranking.core.lazy import lazy_exports

__version__ = "0.1.0"

_CONFIGS = (
    "Config",
    "ClusterConfig",
    "DataConfig",
    "DenseOptimizerConfig",
    "EmbeddingOptimizerConfig",
    "FeaturesConfig",
    "ModelConfig",
    "OptimizerConfig",
    "ScheduleConfig",
    "SyntheticConfig",
    "TrainerConfig",
)
_ERRORS = ("RankingError", "ConfigError", "DataError", "DivergedError", "StoppedError")
_EXPORTS = {
    "train": "ranking.commands.train",
    "load": "ranking.scoring.model",
    "TrainedModel": "ranking.scoring.model",
    **dict.fromkeys(_CONFIGS, "ranking.core.config.settings"),
    **dict.fromkeys(_ERRORS, "ranking.core.errors"),
}
__all__ = list(_EXPORTS)
__getattr__, __dir__ = lazy_exports(__name__, _EXPORTS, subpackages=("data",))
