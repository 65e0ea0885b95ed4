"""A model takes dense features [B, D] and pooled embeddings [B, F, E], and gives logits [B].

`core/network_contract.py` says what else it may take and give.
`model=NAME` is the class `Model` of the file NAME.py here.
"""

import importlib

import tensorflow as tf
from tf_keras import layers

from ranking.core.config.model import ModelConfig
from ranking.core.config.users_code import build_users_model
from ranking.core.features import Features
from ranking.core.network_contract import logits_in, takes_ids

_TRIAL_ROWS = 2


def build_network(config: ModelConfig, features: Features) -> layers.Layer:
    """With its variables made."""
    if config._target_:
        network = build_users_model(config, features, layers.Layer)
    else:
        network = importlib.import_module(f"{__name__}.{config.name}").Model(config, features)
    width = max(config.stored_widths(features))
    dense = tf.zeros((_TRIAL_ROWS, features.num_dense))
    bags = (sum(features.bag_sizes),) if features.bag_sizes else (features.num_sparse, 1)
    further = (
        {"ids": tf.zeros((_TRIAL_ROWS, *bags), tf.int32)}
        if takes_ids(network.call, "training")
        else {}
    )
    outputs = network(dense, tf.zeros((_TRIAL_ROWS, features.num_sparse, width)), **further)
    logits_in(outputs, _TRIAL_ROWS)
    return network


def count_parameters(config: ModelConfig, features: Features) -> int:
    variables = build_network(config, features).trainable_variables
    return sum(variable.shape.num_elements() for variable in variables)
