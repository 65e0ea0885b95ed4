"""All features in one table."""

import numpy as np
import pytest
from scipy.special import expit

from ranking import ConfigError
from tests.support import oracle
from tests.support.learners import FRAMEWORKS, by_feature, learner_of, step, tensors_of
from tests.support.runs import SMALL_MODEL, assert_same_weights, job_of, saved_tensors, train

SHARED = SMALL_MODEL | {
    "features.num_dense": 3,
    "features.num_sparse": 4,
    "features.vocab_sizes": [50, 3, 200, 1],
    "features.multi_hot_sizes": [1, 2, 7, 1],
    "features.shared_table_rows": 41,
    "model.embedding_init_scale": 0.5,
    "data.max_rows": 640,
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize(
    "model",
    [
        {"model.name": "deepfm", "features.dense_as": "both"},
        {"model.name": "finalmlp", "model.gate_columns": [2]},
    ],
)
def test_logits_equal_the_formula(framework, model):
    job = job_of(SHARED | model)
    learner, batch = learner_of(framework, job), job.train.take(np.arange(32))
    tensors = by_feature(tensors_of(learner), job.features)
    expected = oracle.logits(tensors, batch, job.features, job.config.model)
    assert expected.std() > 0.01
    np.testing.assert_allclose(learner.predict(batch), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("kernels", ["fused", "reference"])
def test_a_row_that_features_share_gets_one_update_of_the_sum(framework, kernels):
    settings = {"model.name": "lr", "trainer.embedding_kernels": kernels}
    job = job_of(SHARED | settings | {"optimizer.embedding.initial_accumulator": 0.01})
    learner, batch = learner_of(framework, job), job.train.take(np.r_[:5, -1])
    batch["ids"][:2, [0, 2, 10]] = 7
    before = tensors_of(learner)
    tensors = by_feature(before, job.features)
    errors = expit(oracle.logits(tensors, batch, job.features, job.config.model)) - batch["label"]
    table, accumulator = (before[f"embeddings.0{slot}"] for slot in ("", ":accumulator"))
    gradient = np.zeros_like(table)
    for error, bags in zip(errors, oracle.bags_of(batch, job.features), strict=True):
        for bag in bags:
            np.add.at(gradient, bag, error / max(1, len(bag)) / 5)
    optimizer = job.config.optimizer.embedding
    oracle.update_table(table, accumulator, gradient, optimizer, job.rates(0).embedding)
    step(learner, job, batch, 5)
    after = tensors_of(learner)
    np.testing.assert_allclose(after["embeddings.0"], table, atol=1e-6)
    np.testing.assert_allclose(after["embeddings.0:accumulator"], accumulator, atol=1e-6)


def test_a_run_stores_one_table_and_resumes_in_the_other_framework(tmp_path):
    whole = SHARED | {"trainer.max_steps": 8}
    metrics = train(tmp_path / "whole", whole)
    tables = {n: t.shape for n, t in saved_tensors(tmp_path / "whole").items() if "embed" in n}
    assert tables == {"embeddings.0": (41, 4), "embeddings.0:accumulator": (41, 4)}
    assert metrics["embedding_parameters"] == 41 * 4
    train(tmp_path / "run", SHARED | {"trainer.max_steps": 4})
    for rows in (None, 42):
        with pytest.raises(ConfigError, match="shared_table_rows"):
            train(tmp_path / "run", whole | {"resume": True, "features.shared_table_rows": rows})
    train(tmp_path / "run", whole | {"resume": True, "framework": "keras"})
    assert_same_weights(tmp_path / "whole", tmp_path / "run", tolerance=1e-4)


def test_several_widths_are_refused():
    with pytest.raises(ConfigError, match="Give one width"):
        job_of(SHARED | {"model.embedding_dim": [4, 2, 4, 4]})
