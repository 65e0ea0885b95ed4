"""A model takes dense features [B, D] and pooled embeddings [B, F, E], and gives logits [B].

`core/network_contract.py` says what else it may take and give.
`model=NAME` is the class `Model` of the file NAME.py here.
"""

import importlib

import torch
from torch import nn

from ranking.core.config.model import ModelConfig
from ranking.core.config.users_code import build_users_model
from ranking.core.features import Features


def build_network(config: ModelConfig, features: Features) -> nn.Module:
    if config._target_:
        return build_users_model(config, features, nn.Module)
    model: nn.Module = importlib.import_module(f"{__name__}.{config.name}").Model(config, features)
    return model


def count_parameters(config: ModelConfig, features: Features) -> int:
    with torch.device("cpu" if config._target_ else "meta"):
        return sum(values.numel() for values in build_network(config, features).parameters())
