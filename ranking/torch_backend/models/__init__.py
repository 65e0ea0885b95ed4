"""A model takes dense features [B, D] and pooled embeddings [B, F, E], and gives logits [B].

`core/network_contract.py` says what else it may take and give.
`model=NAME` is the class `Model` of the file NAME.py here.
"""

import importlib

import torch
from torch import nn

from ranking.core.config.model import ModelConfig
from ranking.core.config.users_code import (
    build_users_model,
    import_model,
    is_keras_3,
    seeded_python,
)
from ranking.core.errors import ConfigError
from ranking.core.features import Features


def build_network(config: ModelConfig, features: Features) -> nn.Module:
    if config._target_:
        return _build_users_network(config, features)
    model: nn.Module = importlib.import_module(f"{__name__}.{config.name}").Model(config, features)
    return model


def _build_users_network(config: ModelConfig, features: Features) -> nn.Module:
    if is_keras_3(import_model(config._target_ or "", "torch")):
        from ranking.torch_backend.keras_layer import build_keras_network

        return build_keras_network(config, features)
    with seeded_python(torch.initial_seed()):
        network = build_users_model(config, features, nn.Module, "torch")
    if any(is_keras_3(type(part)) and not part.built for part in network.modules()):
        raise ConfigError(
            f"model._target_: {config._target_} is a Torch module with Keras layers that are not "
            "built, and so would not be trained. Make it a keras.Layer."
        )
    return network


def count_parameters(config: ModelConfig, features: Features) -> int:
    with torch.device("cpu" if config._target_ else "meta"):
        return sum(values.numel() for values in build_network(config, features).parameters())
