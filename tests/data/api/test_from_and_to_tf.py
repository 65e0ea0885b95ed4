"""`from_tf`, and `to_tf` for any columns."""

import tracemalloc
from collections import namedtuple

import numpy as np
import pyarrow as pa
import pytest
import ray
import tensorflow as tf

from ranking.core.errors import ConfigError, DataError
from ranking.data import from_tf, read_tfrecords, to_tf, write_tfrecords
from tests.support.example_records import schema_of
from tests.support.logs import write_tfrecord

pytestmark = pytest.mark.usefixtures("ray_cluster")

Dataset = tf.data.Dataset
BAGS = [[0, 3], [], [5], [0], [7, 0, 9]]
TENSORS = {
    "scalar": tf.constant([1, 2, 3, 4, 5], tf.int16),
    "flag": tf.constant([True, False, True, True, False]),
    "flags": tf.constant([[True, False]] * 5),
    "text": tf.constant([b"a\0", b"", b"\xff", b"d", b"e"]),
    "words": tf.constant([[b"a", b"b"]] * 5),
    "image": tf.reshape(tf.range(30, dtype=tf.float64), (5, 2, 3)),
    "bag": tf.ragged.constant(BAGS),
    "tokens": tf.ragged.constant([[], [], [b"x"], [b"y", b""], []]),
    "pages": tf.ragged.constant([[[1], []], [], [[2, 3]], [[]], [[4], [5], [6]]]),
    "points": tf.ragged.constant([[[1.0, 2.0]], [], [], [[3.0, 4.0]] * 2, []], ragged_rank=1),
    "ids": tf.ragged.constant(BAGS, tf.int64).to_sparse(),
    "grid": tf.SparseTensor([[0, 7, 1], [2, 0, 0], [2, 9, 2]], [0.0, 2.0, 3.0], [5, 10**9, 3]),
}


def plainly(tensors):
    """Each tensor's kind, type and values."""

    def one(tensor):
        if isinstance(tensor, tf.SparseTensor):
            values = [part.numpy().tolist() for part in (tensor.indices, tensor.values)]
            return repr(("sparse", tensor.dtype, values, tensor.dense_shape.numpy().tolist()))
        if isinstance(tensor, tf.RaggedTensor):
            return repr(("ragged", tensor.dtype, tensor.ragged_rank, tensor.to_list()))
        return repr(("dense", tensor.dtype, tensor.numpy().tolist()))

    return tf.nest.map_structure(one, tensors)


def only_batch(dataset, **options):
    (batch,) = to_tf(dataset, **options)
    return batch


@pytest.mark.parametrize(
    "steps",
    [
        lambda rows: rows,
        lambda rows: rows.ragged_batch(2).map(lambda batch: batch).prefetch(1),
        lambda rows: Dataset.from_tensors(TENSORS).unbatch(),
    ],
    ids=["rows", "batches", "unbatched"],
)
def test_every_kind_of_tensor_comes_back(steps):
    dataset = from_tf(steps(Dataset.from_tensor_slices(TENSORS)))
    rows = dataset.take_all()
    assert [row["bag"] for row in rows] == [row["ids"] for row in rows] == BAGS
    assert plainly(only_batch(dataset)) == plainly(TENSORS)


def test_batches_can_be_cut_another_way():
    dataset = from_tf(Dataset.from_tensors(TENSORS), batched=True)
    expected = Dataset.from_tensor_slices(TENSORS).ragged_batch(2)
    for ours, theirs in zip(to_tf(dataset, batch_size=2), expected, strict=True):
        for name in ("text", "tokens", "ids", "grid", "image"):
            assert plainly(ours[name]) == plainly(theirs[name])


def test_nesting_comes_back():
    bag, numbers = TENSORS["bag"], TENSORS["scalar"]
    tensors = ({"user": {"age": numbers, "seen": bag}, "a/b": numbers}, (numbers, TENSORS["ids"]))
    dataset = from_tf(Dataset.from_tensor_slices(tensors))
    assert {"item_0/user/age", "item_0/a/b", "item_1/item_0"} < set(dataset.columns())
    assert plainly(only_batch(dataset)) == plainly(tensors)

    lone = from_tf(Dataset.range(3))
    assert lone.columns() == ["item"]
    assert only_batch(lone).numpy().tolist() == [0, 1, 2]

    pairs = from_tf(Dataset.from_tensor_slices(({"bag": bag}, numbers)))
    features, labels, _ = only_batch(pairs, label_column="item_1")
    assert (features["bag"].to_list(), labels.shape) == (BAGS, (5, 1))

    point = namedtuple("Point", "x y")(numbers, numbers)
    assert from_tf(Dataset.from_tensor_slices(point)).columns() == ["x", "y"]


def generated(element, **shapes):
    signature = {name: tf.TensorSpec(shape, tf.int32) for name, shape in shapes.items()}
    return Dataset.from_generator(lambda: iter([element] * 3), output_signature=signature)


def test_the_pipeline_shows_whether_elements_are_batches():
    rows = Dataset.from_tensor_slices(np.ones((12, 2)))
    growing = Dataset.range(12).map(tf.range)
    for count, dataset in [
        (12, rows),
        (12, rows.batch(4, drop_remainder=True)),
        (12, rows.batch(5).unbatch()),
        (12, rows.batch(5).flat_map(Dataset.from_tensor_slices)),
        (24, Dataset.range(2).interleave(lambda _: rows.batch(5))),
        (24, Dataset.range(2).interleave(lambda _: Dataset.range(12).batch(5))),
        (12, growing),
        (12, growing.padded_batch(5)),
        (12, growing.bucket_by_sequence_length(tf.size, [4], [3, 3])),
        (3, generated({"a": [1], "b": [1, 2]}, a=[None], b=[None])),
        (6, generated({"x": [[1], [2]], "y": [0, 1]}, x=[None, 1], y=[None])),
    ]:
        assert from_tf(dataset).count() == count, dataset


def test_what_from_tf_cannot_take():
    uneven = generated({"a": [1], "b": [1, 2]}, a=[None], b=[None])
    for dataset, batched, message in [
        ([1], None, "dataset is a list"),
        (Dataset.range(0), None, "has no elements"),
        (Dataset.range(3), True, "these are not batches"),
        (uneven, True, r"have \[1, 2\] rows"),
        (generated({"a": 1}, a=None), None, "rank of 'a' is unknown"),
        (Dataset.range(4).window(2), None, "expected a tensor"),
        (Dataset.from_tensors({"a": {"b": 1}, "a/b": 2}), None, "would be the column 'a/b'"),
    ]:
        with pytest.raises(ConfigError, match=message):
            from_tf(dataset, batched=batched)


def test_the_driver_holds_one_block_at_a_time(monkeypatch):
    monkeypatch.setattr("ranking.data.api.from_tf._BLOCK_BYTES", 4 << 20)
    batches = Dataset.range(2048).map(lambda n: tf.fill([4096], n)).batch(16)  # 64 MiB
    held, put = [], ray.put

    def watched_put(block, **options):
        held.append(pa.total_allocated_bytes() + tracemalloc.get_traced_memory()[0])
        return put(block, **options)

    monkeypatch.setattr(ray, "put", watched_put)
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        dataset = from_tf(batches)
    finally:
        tracemalloc.stop()
    assert len(held) >= 16
    assert max(held) - before < 24 << 20
    firsts = [batch["item"][:, 0] for batch in dataset.iter_batches()]
    np.testing.assert_array_equal(np.concatenate(firsts), np.arange(2048))


@pytest.mark.parametrize("name", ["bag", "ids"])
def test_bags_come_in_any_form_and_keep_id_0(name):
    dataset = from_tf(Dataset.from_tensor_slices({"dense": np.ones((5, 2)), "ids": TENSORS[name]}))
    dense, ragged, sparse = (
        only_batch(dataset, bags=bags)["ids"] for bags in ("dense", "ragged", "sparse")
    )
    assert dense.numpy().tolist() == [bag + [-1] * (3 - len(bag)) for bag in BAGS]
    assert ragged.to_list() == tf.RaggedTensor.from_sparse(sparse).to_list() == BAGS


def test_nulls_do_not_change_a_tensors_type():
    table = pa.table(
        {
            "count": [7, None],
            "real": [0.5, None],
            "word": ["é", None],
            "bag": [[0], None],
            "pair": pa.array([[1, 2], None], pa.list_(pa.int32(), 2)),
        }
    )
    full, empty = to_tf(ray.data.from_arrow(table), batch_size=1)
    expected = {
        "count": tf.constant([-1], tf.int64),
        "real": tf.constant([np.nan], tf.float64),
        "word": tf.constant([""]),
        "bag": tf.ragged.constant([[]], tf.int64),
        "pair": tf.constant([[-1, -1]]),
    }
    assert plainly(empty) == plainly(expected)
    assert full["word"].numpy().tolist() == ["é".encode()]


def test_records_read_with_a_schema_train_with_their_labels_and_weights(tmp_path):
    records = [{"click": [n % 2], "w": [n / 2], "ids": bag} for n, bag in enumerate(BAGS)]
    write_tfrecord(tmp_path / "f", records)
    dataset = read_tfrecords(tmp_path / "f", schema_of(click="INT", w="FLOAT", ids="INT"))
    features, labels, weights = only_batch(dataset, label_column="click", weight_column="w")
    assert {name: bags.to_list() for name, bags in features.items()} == {"ids": BAGS}
    assert plainly(labels) == plainly(tf.constant([[0.0], [1], [0], [1], [0]]))
    assert plainly(weights) == plainly(tf.constant([0, 0.5, 1, 1.5, 2]))


def test_sparse_tensors_survive_a_file(tmp_path):
    tensors = {name: TENSORS[name] for name in ("ids", "grid")}
    write_tfrecords(from_tf(Dataset.from_tensor_slices(tensors)), tmp_path)
    assert plainly(only_batch(read_tfrecords(tmp_path))) == plainly(tensors)


def test_labels_may_be_wide_or_declined():
    table = pa.table({"label": pa.array([[0, 1], [1, 0]], pa.list_(pa.int8(), 2)), "x": [1, 2]})
    dataset = ray.data.from_arrow(table)
    _, labels, weights = only_batch(dataset)
    assert (labels.numpy().tolist(), weights.numpy().tolist()) == ([[0, 1], [1, 0]], [1, 1])
    assert set(only_batch(dataset, label_column=False)) == {"label", "x"}


def test_what_to_tf_cannot_give():
    for columns, options, error, message in [
        ({"x": [1]}, {"label_column": "y"}, ConfigError, r"no column 'y': \['x'\]"),
        ({"x": [1]}, {"bags": "padded"}, ConfigError, "bags is 'padded'"),
        ({"label": ["cat"]}, {}, ConfigError, "'label' holds strings"),
        ({"label": [1, None]}, {}, DataError, "'label' is the label or weight, but a row has no"),
        ({"label": [[1, 0], []]}, {}, DataError, "'label' is the label or weight"),
        ({"x": [{"a": 1}]}, {}, DataError, "'x' holds struct"),
        ({"x": pa.array([], pa.int8())}, {}, ConfigError, "has no rows"),
    ]:
        with pytest.raises(error, match=message):
            to_tf(ray.data.from_arrow(pa.table(columns)), **options)
