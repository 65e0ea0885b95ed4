"""`to_tf`'s full batches, type specs, and Model Garden's layout of its TFRecords."""

import numpy as np
import pyarrow as pa
import pytest
import ray
import tensorflow as tf

from ranking.core.errors import ConfigError
from ranking.data import from_tf, read_tfrecords, to_tf
from ranking.data.loading.arrow import to_table
from tests.support.example_records import schema_of
from tests.support.logs import garden_record, write_tfrecord

BAGS = [[1, 2], [], [3], [4, 5, 6], [7]]
TABLE = pa.table(
    {
        "n": [0, 1, 2, 3, 4],
        "word": list("abcde"),
        "pair": pa.array([[n, -n] for n in range(5)], pa.list_(pa.int64(), 2)),
        "bag": BAGS,
        "label": [0, 1, 0, 1, 2**24 + 1],
        "weight": [0.1, 0.2, 0.3, 0.4, 0.5],
    }
)


@pytest.fixture(scope="module")
def rows(ray_cluster):
    return ray.data.from_arrow(TABLE)


@pytest.mark.parametrize("bags", [None, "dense", "sparse"])
def test_full_batches_have_a_static_size(rows, bags):
    batches = to_tf(rows, batch_size=2, drop_remainder=True, bags=bags)
    assert {spec.shape[0] for spec in tf.nest.flatten(batches.element_spec)} == {2}
    for _ in range(2):
        assert [features["n"].numpy().tolist() for features, _, _ in batches] == [[0, 1], [2, 3]]
    assert batches.options().experimental_distribute.auto_shard_policy.name == "OFF"


def test_packed_bags_of_varying_length_stay_flat_in_full_batches(ray_cluster):
    columns = {
        "label": np.zeros(3, np.float32),
        "dense": np.ones((3, 1), np.float32),
        "ids": np.arange(6, dtype=np.int32),
        "lengths": np.array([[2, 1], [0, 2], [1, 0]], np.int32),
    }
    rows = ray.data.from_arrow(to_table(columns))
    batches = to_tf(rows, batch_size=2, drop_remainder=True, packed=True)
    ((features, _, _),) = batches
    assert features["ids"].numpy().tolist() == [0, 1, 2, 3, 4]
    assert batches.element_spec[0]["lengths"].shape == [2, 2]


def test_type_specs_give_what_rays_own_to_tf_gives(rows):
    specs = {
        "feature_type_spec": {
            "n": tf.TensorSpec([None], tf.float32),
            "word": tf.TensorSpec([None], tf.string),
            "pair": tf.TensorSpec([None, 2], tf.int32),
            "bag": tf.RaggedTensorSpec([None, None], tf.int32),
        },
        "label_type_spec": tf.TensorSpec([None], tf.int64),
        "additional_type_spec": tf.TensorSpec([None], tf.float64),
    }
    names = list(specs["feature_type_spec"])
    rays = rows.to_tf(names, "label", additional_columns="weight", batch_size=5, **specs)
    ours = to_tf(rows, **specs)
    assert ours.element_spec == rays.element_spec

    def values(batches):
        tensors = tf.nest.flatten(list(batches), expand_composites=True)
        return [tensor.numpy().tolist() for tensor in tensors]

    assert values(ours) == values(rays)


@pytest.mark.parametrize(
    ("column", "spec", "expected"),
    [
        ("n", tf.TensorSpec([None, 1], tf.int32), [[0], [1], [2], [3], [4]]),
        ("bag", tf.TensorSpec([None, 4], tf.int32), [(bag + [-1] * 4)[:4] for bag in BAGS]),
        ("bag", tf.SparseTensorSpec([None, None], tf.int32), BAGS),
        ("pair", tf.RaggedTensorSpec([None, None], tf.float32), TABLE["pair"].to_pylist()),
    ],
)
def test_one_spec_for_one_column_gives_its_tensor(rows, column, spec, expected):
    batches = to_tf(rows, feature_columns=column, feature_type_spec=spec)
    assert spec.is_compatible_with(batches.element_spec[0])
    ((tensor, _, _),) = batches
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.RaggedTensor.from_sparse(tensor)
    assert (tensor.to_list() if hasattr(tensor, "to_list") else tensor.numpy().tolist()) == expected


def test_specs_are_nested_as_the_elements_are(rows):
    pairs = from_tf(tf.data.Dataset.from_tensor_slices(([1, 2, 3], {"a": [4, 5, 6]})))
    specs = (tf.TensorSpec([2], tf.float32), {"a": tf.TensorSpec([2, 1], tf.int64)})
    assert (
        to_tf(pairs, batch_size=2, drop_remainder=True, feature_type_spec=specs).element_spec
        == specs
    )
    label = {"label": tf.TensorSpec([None], tf.int32)}
    assert to_tf(rows, label_type_spec=label).element_spec[1] == label


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"feature_type_spec": {"m": tf.TensorSpec([None])}}, "has 'm'; expected some of"),
        ({"feature_type_spec": tf.TensorSpec([None])}, "Give a dict of specs"),
        ({"feature_type_spec": {"n": tf.int32}}, "expected a tf.TensorSpec"),
        ({"feature_type_spec": {"word": tf.TensorSpec([None])}}, "'word' .* but it is string"),
        ({"feature_type_spec": {"pair": tf.TensorSpec([None, 3])}}, r"it is int64 \[None, 2\]"),
        ({"label_type_spec": tf.TensorSpec([2, 1])}, "batch_size=2 and drop_remainder=True"),
        ({"label_type_spec": tf.TensorSpec([None]), "label_column": False}, "need a label"),
        ({"drop_remainder": True}, "only 5 rows. Lower batch_size"),
        ({"garden_layout": True}, "needs columns named dense-feature-N"),
    ],
)
def test_what_cannot_be_given_is_refused_at_once(rows, arguments, message):
    with pytest.raises(ConfigError, match=message):
        to_tf(rows, **arguments)


def test_a_spec_never_cuts_a_list_short(rows):
    batches = to_tf(rows, feature_type_spec={"bag": tf.TensorSpec([None, 2], tf.int64)})
    with pytest.raises(tf.errors.InvalidArgumentError, match="a row of bag has more values"):
        list(batches)


@pytest.mark.parametrize("has_schema", [False, True])
def test_model_gardens_records_in_its_layout(ray_cluster, tmp_path, has_schema):
    dense = np.arange(33, dtype=np.float32).reshape(3, 11)
    bags = {"0": [[0], [1], [2]], "1": [[3, 0], [4, 5], [6, 7]], "2": [[8], [], [9, 10]]}
    cells = zip([1, 0, 1], dense, *bags.values(), strict=True)
    records = [garden_record([label, *values, *ids], 11) for label, values, *ids in cells]
    path = write_tfrecord(tmp_path / "records", [record | {"hour": [7]} for record in records])
    kinds = {name: "FLOAT" if "dense" in name else "INT" for name in [*records[0], "hour"]}
    rows = read_tfrecords(path, schema_of(**kinds) if has_schema else None).materialize()

    ((features, labels, _),) = to_tf(rows, garden_layout=True, bags="ragged")
    assert features.keys() == {"dense_features", "sparse_features", "hour"}
    np.testing.assert_array_equal(features["dense_features"], dense, strict=True)
    assert {name: ids.to_list() for name, ids in features["sparse_features"].items()} == bags
    assert labels.numpy().tolist() == [[1], [0], [1]]
    if not has_schema:
        specs = to_tf(rows, garden_layout=True).element_spec[0]
        assert specs["dense_features"] == tf.TensorSpec([None, 11], tf.float32)
        assert [spec.shape[1] for spec in specs["sparse_features"].values()] == [1, 2, None]
        assert to_tf(rows).element_spec[0].keys() == kinds.keys() - {"label"}
