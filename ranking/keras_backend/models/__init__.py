"""A model takes dense features [B, D] and pooled embeddings [B, F, E], and gives logits [B].

`model=NAME` is the class `Model` of the file NAME.py here.
"""

import importlib

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.config.users_code import build_users_model, check_logits
from ranking.core.features import Features

_TRIAL_ROWS = 2


def build_network(config: ModelConfig, features: Features) -> layers.Layer:
    """With its variables made."""
    if config._target_:
        network = build_users_model(config, features, layers.Layer)
    else:
        network = importlib.import_module(f"{__name__}.{config.name}").Model(config, features)
    width = max(config.stored_widths(features))
    dense = tf.zeros((_TRIAL_ROWS, features.num_dense))
    logits = network(dense, tf.zeros((_TRIAL_ROWS, features.num_sparse, width)))
    check_logits(tuple(logits.shape), _TRIAL_ROWS)
    return network


def count_parameters(config: ModelConfig, features: Features) -> int:
    variables = build_network(config, features).trainable_variables
    return sum(variable.shape.num_elements() for variable in variables)
