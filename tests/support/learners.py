"""A job's model in either framework, outside a run."""

import numpy as np
import tensorflow as tf
import torch

from ranking.core.checkpoint.initial import initialize
from ranking.data.loading.to_keras import packed_features
from ranking.data.loading.to_torch import to_tensors
from ranking.keras_backend.learner import KerasLearner
from ranking.torch_backend.learner import TorchLearner
from tests.support import oracle

FRAMEWORKS = ["torch", "keras"]


def learner_of(framework, job):
    if framework == "torch":
        learner = TorchLearner(job.config, job.features, torch.device("cpu"))
    else:
        learner = KerasLearner(job.config, job.features)
    initialize(learner.state(), job.config)
    return learner


def tensors_of(learner):
    return {name: t.read(0, t.shape[0]).copy() for name, t in learner.state().items()}


def by_feature(tensors, features):
    """With a shared table under each feature's name, where the formulas look for it."""
    return tensors | {f"embeddings.{f}": tensors["embeddings.0"] for f in features.readers_of(0)}


def step(learner, job, batch, rows):
    if isinstance(learner, TorchLearner):
        return float(learner.step(to_tensors(batch), rows, job.rates(0)))
    learner.prepare_step(rows, job.rates(0))
    # Eagerly, as tracing takes far longer. The tests that train a run take the step as a graph.
    data = packed_features(batch), batch["label"][:, None], batch["weight"]
    return float(learner.model.train_step(tf.nest.map_structure(tf.constant, data))["loss"])


def assert_logits_equal_the_formula(framework, job):
    learner, random = learner_of(framework, job), np.random.default_rng(0)
    for name, tensor in learner.state().items():
        if name.endswith((".bias", "wide.dense.weight", "gate.weight")):
            tensor.write(0, random.normal(size=tensor.shape).astype(np.float32))
        elif "norm." in name and ":" not in name:
            tensor.write(0, random.uniform(0.5, 2, tensor.shape).astype(np.float32))
    batch = job.train.take(np.arange(32))
    batch["ids"][:5, 1:5] = -1
    expected = oracle.logits(tensors_of(learner), batch, job.features, job.config.model)
    assert expected.std() > 0.01
    np.testing.assert_allclose(learner.predict(batch), expected, rtol=1e-4, atol=1e-4)
