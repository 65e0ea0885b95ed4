"""A model takes dense features [B, D] and pooled embeddings [B, F, E], and gives logits [B].

`core/network_contract.py` says what else it may take and give.
`model=NAME` is the class `Model` of the file NAME.py here.
"""

import importlib
from typing import Any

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
    of_keras = [part for part in network.modules() if is_keras_3(type(part))]
    if not all(part.built for part in of_keras):
        raise ConfigError(
            f"model._target_: {config._target_} is a Torch module with Keras layers that are not "
            "built, and so would not be trained. Make it a keras.Layer."
        )
    for layer in of_keras:
        layer.register_forward_hook(_refuse_penalties)
    return network


def _refuse_penalties(layer: Any, inputs: object, outputs: object) -> None:
    """Only in a step, so that a stored run of such a model still scores."""
    if layer.training and layer.losses:
        raise ConfigError(
            "model._target_ is a Torch module, so the regularizers of its Keras layer "
            f"{layer.name} would not be applied. Make it a keras.Layer, or remove them."
        )


def count_parameters(config: ModelConfig, features: Features) -> int:
    with torch.device("cpu" if config._target_ else "meta"):
        return sum(values.numel() for values in build_network(config, features).parameters())
