"""A model takes dense features [B, D] and pooled embeddings [B, F, E], and gives logits [B]."""

import torch
from torch import nn

from ranking.core.config.settings import ModelConfig
from ranking.core.config.users_code import build_users_model
from ranking.core.features import Features
from ranking.torch_backend.models.dcn_v2 import DcnV2
from ranking.torch_backend.models.deepfm import DeepFm
from ranking.torch_backend.models.dlrm import Dlrm
from ranking.torch_backend.models.finalmlp import FinalMlp
from ranking.torch_backend.models.wide_deep import WideDeep

MODELS = {
    "dcn_v2": DcnV2,
    "dlrm": Dlrm,
    "deepfm": DeepFm,
    "finalmlp": FinalMlp,
    "wide_deep": WideDeep,
}


def build_network(config: ModelConfig, features: Features) -> nn.Module:
    if config._target_:
        return build_users_model(config, features, nn.Module)
    return MODELS[config.name](config, features)


def count_parameters(config: ModelConfig, features: Features) -> int:
    with torch.device("cpu" if config._target_ else "meta"):
        return sum(values.numel() for values in build_network(config, features).parameters())
