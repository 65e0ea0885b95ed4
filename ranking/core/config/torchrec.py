"""The settings that TorchRec can train with."""

from typing import Any

from ranking.core.config.overrides import as_overrides
from ranking.core.config.settings import Config
from ranking.core.config.typed import flatten, plain
from ranking.core.errors import ConfigError

_ALLOWED: dict[str, tuple[Any, ...]] = {
    "framework": ("torch",),
    "optimizer.embedding.name": ("adagrad", "rowwise_adagrad", "sgd"),
    "optimizer.embedding.l2": (0,),
    "optimizer.embedding.weight_decay": (0,),
    "optimizer.clip_norm": (None,),
    "trainer.ema_decay": (None, 0),
}


def check_for_torchrec(config: Config) -> None:
    """Names all that is in the way at once, as a preset may bring several."""
    if changes := changes_for_torchrec(config):
        settings = flatten(plain(config))
        given = ", ".join(as_overrides({key: settings[key] for key in changes}))
        instead = " ".join(as_overrides(changes))
        raise ConfigError(
            f"trainer.embedding_kernels=torchrec cannot train with {given}. It runs in Torch, and "
            "updates only a batch's rows, by SGD or Adagrad, as their gradient arrives.\n"
            f"Add {instead}, or use trainer.embedding_kernels=fused."
        )


def changes_for_torchrec(config: Config) -> dict[str, Any]:
    settings = flatten(plain(config))
    return {key: values[0] for key, values in _ALLOWED.items() if settings[key] not in values}
