"""Each model's exports give its formula, for any number of rows."""

import numpy as np
import pytest
from scipy.special import expit

from ranking.core.config.declaration import model_names
from tests.export.calling import exported_probabilities
from tests.support import oracle, own_losses
from tests.support.learners import by_feature
from tests.support.runs import SMALL_MODEL, job_of, saved_tensors, train

SMALL = SMALL_MODEL | {
    "features.num_dense": 2,
    "features.num_sparse": 3,
    "features.vocab_sizes": 30,
    "features.multi_hot_sizes": [1, 2, 1],
    "model.embedding_init_scale": 0.5,
    "model.dropout": 0.2,
    "data.max_rows": 128,
    "data.max_eval_rows": 50,
    "trainer.eval_every": 0,
}
FURTHER = {
    "autoint": {"model.layer_norm": True, "model.attention_layers": 1},
    "finalmlp": {"model.gate_columns": [1]},
    "fm": {"features.shared_table_rows": 50},
    "finalnet": {"model.batch_norm": True},
}


@pytest.mark.parametrize(
    "name", [name for name in model_names() if name not in ("dcn_v2", "deepfm")]
)
@pytest.mark.slow
def test_onnx_and_saved_model_give_the_formula(tmp_path, name):
    """ONNX is made from what `format=torch` stores."""
    settings = SMALL | {"model.name": name} | FURTHER.get(name, {})
    train(tmp_path / "run", settings)
    job = job_of(settings)
    batch = job.eval.take(np.arange(11))
    tensors = by_feature(saved_tensors(tmp_path / "run"), job.features)
    logits = oracle.logits(tensors, batch, job.features, job.config.model)
    for format in ("onnx", "savedmodel"):
        found = exported_probabilities(tmp_path / "run", format, batch)
        np.testing.assert_allclose(found, expit(logits), atol=1e-5, err_msg=format)


@pytest.mark.parametrize(("framework", "format"), [("torch", "torch"), ("keras", "savedmodel")])
def test_a_users_model_gets_its_ids_in_an_export(tmp_path, framework, format):
    settings = SMALL | {"model._target_": own_losses.TARGETS[framework], "framework": framework}
    settings |= {"optimizer.dense.learning_rate": 0}
    train(tmp_path / "run", settings)
    job = job_of(settings)
    batch = job.eval.take(np.arange(11))
    batch["ids"][0], batch["ids"][1, 1:] = -1, -1
    given = np.vstack([0 * batch["ids"][:1], batch["ids"][1:]])
    pooled = oracle.pool(
        saved_tensors(tmp_path / "run"), oracle.bags_of(batch, job.features), "mean"
    )
    expected = expit(own_losses.by_hand(pooled, given)["logits"])
    np.testing.assert_allclose(
        exported_probabilities(tmp_path / "run", format, batch), expected, atol=1e-5
    )
