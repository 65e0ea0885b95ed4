"""`tf.train.SequenceExample` records, against TensorFlow's own parser."""

import pyarrow as pa
import pytest
import tensorflow as tf

from ranking import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.tfrecord.example_file import infer_specs, open_examples
from ranking.data.formats.tfrecord.schema import load_schema
from tests.support.example_records import LISTS, framed, schema_of, serialized
from tests.support.runs import source_of
from tests.support.tables import bags_of

SMALL = {"features.num_dense": 1, "features.num_sparse": 2}
KINDS = {bytes: "bytes", float: "float", int: "int64"}


def feature(values):
    return {LISTS[KINDS[type(values[0])]]: {"value": values}} if values else {}


def record(context, **lists):
    return tf.train.SequenceExample(
        context={"feature": {name: feature(values) for name, values in context.items()}},
        feature_lists={
            "feature_list": {
                n: {"feature": list(map(feature, steps))} for n, steps in lists.items()
            }
        },
    ).SerializeToString()


def click(row):
    return {"label": [row % 2], "I1": [row / 2], "C1": [100 + row]}


def write(folder, *payloads):
    (folder / "a").write_bytes(framed(*payloads))
    return folder / "a"


def table_of(path, schema=None):
    """What `read_tfrecords` gives."""
    specs = schema and load_schema(schema)
    file = open_examples(Location.of(path), specs, Location.of(path.parent))
    return pa.concat_tables(file.read(span, specs or infer_specs([file])) for span in file.spans)


def test_a_feature_list_is_a_bag(tmp_path):
    # The first record has no list at all, so it is a plain Example.
    payloads = [record(click(n), C2=[[7 * n + step] for step in range(n % 5)]) for n in range(60)]
    payloads[0] = serialized(click(0), {"label": "int64", "I1": "float", "C1": "int64"})
    context, lists, _ = tf.io.parse_sequence_example(
        payloads,
        {name: tf.io.FixedLenFeature([], tf.int64) for name in ("label", "C1")},
        {"C2": tf.io.RaggedFeature(tf.int64)},
    )
    rows = source_of(write(tmp_path, *payloads), SMALL, "tfrecord").read(0, 60)
    assert rows.label.tolist() == context["label"].numpy().tolist()
    assert [bags[0] for bags in bags_of(rows)] == context["C1"].numpy()[:, None].tolist()
    assert [bags[1] for bags in bags_of(rows)] == lists["C2"].merge_dims(1, 2).to_list()


def test_a_feature_list_is_a_list_column_however_many_steps_it_has(tmp_path):
    first = record({"user": [1]}, one=[[b"a"]], some=[[0.5], [1.5]], none=[])
    table = table_of(write(tmp_path, first, record({"user": [2]}, one=[[b"b"]], some=[])))
    assert table.to_pylist() == [
        {"none": [], "one": [b"a"], "some": [0.5, 1.5], "user": 1},
        {"none": None, "one": [b"b"], "some": [], "user": 2},
    ]


@pytest.mark.parametrize(
    ("context", "steps", "cause"),
    [
        ({}, [[1, 2], [3, 4]], "has a step with several values or none"),
        ({}, [[1], [], [3]], "has a step with several values or none"),
        ({}, [[1], [b"a"]], "has steps of different types"),
        ({"C2": [5]}, [[1]], "has the name of a context feature"),
    ],
)
def test_what_a_list_would_lose_is_refused_unless_it_is_unused(tmp_path, context, steps, cause):
    path = write(tmp_path, record(click(0), C2=[[1]]), record(click(1) | context, C2=steps))
    message = f"the SequenceExample's feature list 'C2' {cause}"
    with pytest.raises(DataError, match=message):
        source_of(path, SMALL, "tfrecord")
    with pytest.raises(DataError, match=f"record 2 at byte .*{message}.*\n.*a tf_schema without"):
        table_of(path)
    assert table_of(path, schema_of(C1=("INT", []))).to_pydict() == {"C1": [100, 101]}
    without = {"features.num_dense": 1, "data.sparse_columns": ["C1"], "features.num_sparse": 1}
    assert bags_of(source_of(path, without, "tfrecord").read(0, 2)) == [[[100]], [[101]]]


def test_steps_are_not_taken_for_rows(tmp_path):
    listwise = record({"C1": [8, 9]}, label=[[0], [1]], I1=[[0.5], [1.5]], C2=[[3], [4]])
    with pytest.raises(DataError, match="label is a SequenceExample's feature list"):
        source_of(write(tmp_path, listwise), SMALL, "tfrecord")
