import pytest
import tensorflow as tf

from ranking.core.features import Features
from ranking.keras_backend.learner import KerasLearner
from tests.support.runs import SMALL_MODEL, config_of


@pytest.mark.parametrize("is_bf16", [False, True])
def test_fp32_on_a_gpu_is_not_tf32(is_bf16):
    config = config_of(SMALL_MODEL | {"framework": "keras", "cluster.use_gpu": True})
    try:
        KerasLearner(config, Features(2, (5,), (1,)), is_bf16)
        assert tf.config.experimental.tensor_float_32_execution_enabled() == is_bf16
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(True)
