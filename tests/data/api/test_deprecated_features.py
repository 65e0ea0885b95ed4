"""A schema's deprecated features are not read, and may still be written."""

import numpy as np
import pytest
import ray
from tensorflow_metadata.proto.v0 import schema_pb2

from ranking.core.errors import ConfigError
from ranking.data import read_tfrecords, write_tfrecords
from ranking.data.formats.tfrecord.schema import load_schema
from tests.support.example_records import schema_of
from tests.support.logs import write_tfrecord
from tests.support.runs import job_of


def test_the_stages_that_are_left_out():
    schema = schema_pb2.Schema()
    for stage in schema_pb2.LifecycleStage.DESCRIPTOR.values:
        schema.feature.add(name=stage.name, type="INT", lifecycle_stage=stage.number)
    schema.feature.add(name="flagged, and of no type", deprecated=True)
    kept = {spec.name for spec in load_schema(schema)}
    assert kept == {"UNKNOWN_STAGE", "BETA", "PRODUCTION", "VALIDATION_DERIVED"}
    with pytest.raises(ConfigError, match="tf_schema has only deprecated features"):
        load_schema(schema_pb2.Schema(feature=schema.feature[-1:]))


def test_a_deprecated_column_is_written_and_not_read(ray_cluster, tmp_path):
    schema = schema_of(new=("INT", []), old=("INT", []))
    schema.feature[1].deprecated = True
    write_tfrecords(ray.data.from_items([{"new": 1, "old": 2}]), tmp_path / "out", schema)
    assert read_tfrecords(tmp_path / "out", schema).take_all() == [{"new": 1}]
    assert read_tfrecords(tmp_path / "out").take_all() == [{"new": 1, "old": 2}]


def test_training_passes_over_a_deprecated_feature(tmp_path):
    records = [
        {"label": [n % 2], "I1": [0.5], "C1": [n], "C2": [b"x"], "C3": [9]} for n in range(4)
    ]
    schema = schema_of(
        label=("INT", []), I1=("FLOAT", []), C1=("INT", []), C2=("INT", []), C3=("INT", [])
    )
    schema.feature[3].lifecycle_stage = schema_pb2.DEPRECATED
    (tmp_path / "schema.pbtxt").write_text(str(schema))
    settings = {
        "data.format": "tfrecord",
        "data.train": write_tfrecord(tmp_path / "records", records),
        "data.schema": tmp_path / "schema.pbtxt",
        "data.eval_fraction": 0,
        "features.num_dense": 1,
        "features.num_sparse": 2,
    }
    assert job_of(settings).train.take(np.arange(4))["ids"].tolist() == [[n, 9] for n in range(4)]
