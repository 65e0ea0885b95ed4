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
from ranking.core.network_contract import logits_in, takes_ids, trial_shapes


def build_network(config: ModelConfig, features: Features) -> layers.Layer:
    """With its variables made."""
    if config._target_:
        network = build_users_model(config, features, layers.Layer, "keras")
    else:
        network = importlib.import_module(f"{__name__}.{config.name}").Model(config, features)
    dense, embeddings, ids = trial_shapes(config, features)
    further = {"ids": tf.zeros(ids, tf.int32)} if takes_ids(network.call, "training") else {}
    logits_in(network(tf.zeros(dense), tf.zeros(embeddings), **further), dense[0])
    return network


def count_parameters(config: ModelConfig, features: Features) -> int:
    variables = build_network(config, features).trainable_variables
    return sum(variable.shape.num_elements() for variable in variables)
