"""A step's work does not grow with the tables, on one worker or on several."""

import numpy as np
import pytest
import tensorflow as tf

from ranking.core.features import Features
from ranking.keras_backend.learner import KerasLearner
from tests.support.mirrored_workers import on_workers, take_steps
from tests.support.runs import SMALL_MODEL, config_of

SIZES, ROWS = (37, 64), 5
FIXED, ANY_LENGTH = Features(2, SIZES, (1, 3)), Features(2, SIZES, None)
ADAMS = {"optimizer.embedding.name": "lazy_adam", "optimizer.dense.name": "adam"}


def config_with(settings):
    return config_of(
        SMALL_MODEL
        | {"framework": "keras", "trainer.embedding_kernels": "reference"}
        | {"optimizer.embedding.epsilon": 1e-3, "optimizer.dense.epsilon": 1e-3}
        | settings
    )


def share_of(rows, features, random, longest=3):
    """Its ids repeat, and some are no id."""
    share = {
        "label": random.integers(0, 2, rows).astype(np.float32),
        "weight": np.ones(rows, np.float32),
        "dense": random.random((rows, 2), np.float32),
    }
    if features.bag_sizes:
        return share | {"ids": random.integers(-1, 6, (rows, 4), np.int32)}
    lengths = random.integers(0, longest + 1, (rows, 2), np.int32)
    return share | {"ids": random.integers(0, 6, lengths.sum(), np.int32), "lengths": lengths}


def whole_table_operations(operations):
    return [one for one in operations for shape in one["shapes"] if shape[:1] == (sum(SIZES),)]


@pytest.mark.parametrize(
    ("settings", "moves_all_rows"),
    [
        ({"optimizer.embedding.name": "adagrad"}, False),
        ({"optimizer.embedding.name": "rowwise_adagrad", "optimizer.clip_norm": 0.1}, False),
        ({"optimizer.embedding.name": "lazy_adam"}, False),
        ({"optimizer.embedding.name": "sgd", "optimizer.embedding.weight_decay": 0.1}, True),
    ],
)
def test_a_step_reads_a_whole_table_only_if_all_its_rows_move(settings, moves_all_rows):
    batch = share_of(ROWS, FIXED, np.random.default_rng(0))
    _, operations = take_steps(config_with(settings), FIXED, [batch], ROWS)
    assert bool(whole_table_operations(operations)) == moves_all_rows


@pytest.mark.processes
def test_workers_take_one_workers_steps_through_nccl_and_copy_no_table(tmp_path):
    random, cases = np.random.default_rng(0), []
    for settings, features in [
        ({"model.pooling": "sum"}, FIXED),
        ({"optimizer.clip_norm": 0.1}, ANY_LENGTH),
        ({"trainer.embedding_kernels": "fused"} | ADAMS, ANY_LENGTH),
    ]:
        # The shares are unequal, and the second step's bags of any length are all empty.
        batches = [[share_of(n, features, random, most) for n in (2, 3)] for most in (3, 0, 3)]
        cases.append((config_with(settings), features, batches, ROWS))
    for case, ranks in zip(cases, on_workers(cases, 2, tmp_path), strict=True):
        config, features, batches, rows = case
        joined = [{key: np.concatenate([a[key], b[key]]) for key in a} for a, b in batches]
        expected, _ = take_steps(config, features, joined, rows)
        squares = "variance" if config.optimizer.dense.name == "adam" else "accumulator"
        assert expected[f"embeddings.1:{squares}"][:6].all()
        for tensors, operations in ranks:
            for name, values in expected.items():
                np.testing.assert_allclose(tensors[name], values, atol=1e-6, err_msg=name)
                np.testing.assert_array_equal(tensors[name], ranks[0][0][name], err_msg=name)
            assert {one["through"] for one in operations} == {None, "nccl"}
            assert not whole_table_operations(operations)


def test_no_table_is_mirrored_as_one_over_2_gib_could_not_be():
    mirrored = []

    def note(create, **arguments):
        variable = create(**arguments)
        if isinstance(variable, tf.distribute.DistributedValues):
            mirrored.append(tuple(variable.shape))
        return variable

    config = config_with({"trainer.ema_decay": 0.9})
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope(), tf.variable_creator_scope(note):
        state = KerasLearner(config, FIXED).state()
    assert {"embeddings.0:accumulator", "embeddings.0:average"} <= state.keys()
    assert (2, 8) in mirrored
    assert not [shape for shape in mirrored if shape[:1] == (sum(SIZES),)]
