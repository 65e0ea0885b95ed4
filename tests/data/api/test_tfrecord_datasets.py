"""`read_tfrecords`, `write_tfrecords` and schemas."""

import gzip
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import ray
from hypothesis import given, settings

from ranking.core.errors import ConfigError, DataError
from ranking.core.system.storage import Location
from ranking.data import read_tfrecords, write_tfrecords
from ranking.data.api import read_tfrecords as reading_module
from ranking.data.formats.feature_spec import BYTES, FLOAT, INT64, FeatureSpec
from ranking.data.formats.tfrecord import example_file
from ranking.data.formats.tfrecord.example_file import infer_specs, open_examples
from ranking.data.formats.tfrecord.schema import load_schema, schema_text
from tests.support.example_records import (
    framed,
    read_with_tensorflow,
    schema_of,
    serialized,
    typed_records,
)
from tests.support.logs import write_tfrecord


def blocks_of(paths, schema=None):
    """What `read_tfrecords` would read, in this process."""
    specs = schema and load_schema(schema)
    cache = Location.of(paths[0].parent / "cache")
    files = [open_examples(Location.of(path), specs, cache) for path in paths]
    return [file.read(span, specs or infer_specs(files)) for file in files for span in file.spans]


def numbered(count, size=0):
    random = np.random.default_rng(0)
    return [{"n": [number], "pad": [random.bytes(size)]} for number in range(count)]


def test_a_schema_survives_its_text(tmp_path):
    specs = (
        FeatureSpec("any", BYTES, None),
        FeatureSpec("one", INT64, 1),
        FeatureSpec("scalar", FLOAT, 1, ()),
        FeatureSpec("größe/matrix", FLOAT, 6, (2, 3)),
    )
    (tmp_path / "schema.pbtxt").write_text(schema_text(specs), encoding="utf-8")
    assert load_schema(tmp_path / "schema.pbtxt") == specs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read .*schema.pbtxt"),
        (b"", "has 0 features"),
        (b"feature { nome: 'a' }", r"not a tensorflow-metadata schema in text form \(1:"),
        (b"\xff\x00", "not a tensorflow-metadata schema"),
        (b"feature { name: 'a' }", "'a' the type TYPE_UNKNOWN"),
        (b"feature { name: 'a' type: INT }" * 2, "'a' twice"),
    ],
)
def test_a_bad_schema_is_refused(tmp_path, text, message):
    if text is not None:
        (tmp_path / "schema.pbtxt").write_bytes(text)
    with pytest.raises(ConfigError, match=f"^data.schema: .*{message}"):
        load_schema(tmp_path / "schema.pbtxt", "data.schema")


@settings(max_examples=40)
@given(case=typed_records())
def test_any_records_come_back_as_the_schema_says(tmp_path_factory, case):
    kinds, records = case
    path = tmp_path_factory.mktemp("records") / "f"
    path.write_bytes(framed(*(serialized(record, kinds) for record in records)))
    types = {name: kind.upper().removesuffix("64") for name, kind in kinds.items()}
    (block,) = blocks_of([path], schema_of(**types))
    block.validate(full=True)
    assert block.to_pylist() == [{name: record.get(name) for name in kinds} for record in records]


def test_the_schema_gives_the_types(tmp_path):
    first = {"one": [1], "empty": [], "scalar": [b"a"], "matrix": [b"a", b"b"], "unasked": [1]}
    path = write_tfrecord(tmp_path / "f", [first, {"one": [2], "pair": [1.0, 2.0], "scalar": []}])
    schema = schema_of(
        one="INT",
        empty="FLOAT",
        never="BYTES",
        never_fixed=("INT", [2]),
        scalar=("BYTES", []),
        pair=("FLOAT", [2]),
        matrix=("BYTES", [2, 1]),
    )
    expected = {
        "one": pa.array([[1], [2]]),
        "empty": pa.array([[], None], pa.list_(pa.float32())),
        "never": pa.nulls(2, pa.list_(pa.binary())),
        "never_fixed": pa.nulls(2, pa.list_(pa.int64(), 2)),
        "scalar": pa.array([b"a", None]),
        "pair": pa.array([None, [1, 2]], pa.list_(pa.float32(), 2)),
        "matrix": pa.array([[[b"a"], [b"b"]], None], pa.list_(pa.list_(pa.binary(), 1), 2)),
    }
    assert blocks_of([path], schema) == [pa.table(expected)]


def test_without_a_schema_the_last_record_counts_as_much_as_the_first(tmp_path):
    usual = {"scalar": [1.5], "bag": [1], "pair": [1, 2], "words": []}
    last = {"bag": [1, 2], "late": [b"x"], "words": [b"w"]}
    paths = [
        write_tfrecord(tmp_path / "a", [usual]),
        write_tfrecord(tmp_path / "b", [usual] * 9000 + [last]),
    ]
    one, other = blocks_of(paths)
    types = {
        "bag": pa.list_(pa.int64()),
        "late": pa.binary(),
        "pair": pa.list_(pa.int64(), 2),
        "scalar": pa.float32(),
        "words": pa.list_(pa.binary()),
    }
    assert one.schema == other.schema == pa.schema(types)
    assert other.slice(8999).to_pylist() == [
        {"bag": [1], "late": None, "pair": [1, 2], "scalar": 1.5, "words": []},
        {"bag": [1, 2], "late": b"x", "pair": None, "scalar": None, "words": [b"w"]},
    ]


@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
def test_a_large_file_is_read_in_parts(tmp_path, monkeypatch, compression):
    monkeypatch.setattr(example_file, "SPAN_BYTES", 1)
    records = numbered(900, 10_000)
    path = write_tfrecord(tmp_path / "f.bin", records, "GZIP" if compression == "gzip" else None)
    if compression == "zstd":
        path.write_bytes(pa.compress(path.read_bytes(), "zstd"))
    file = open_examples(Location.of(path), None, Location.of(tmp_path / "cache"))
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)  # as on another machine
    table = pa.concat_tables(file.read(span, infer_specs([file])) for span in file.spans)
    assert len(file.spans) > 2
    assert table.to_pylist() == [{"n": one["n"][0], "pad": one["pad"][0]} for one in records]


GOOD_RECORD = framed(serialized({"a": [1]}, {"a": "int64"}))
FLOAT_RECORD = framed(serialized({"a": [1.0]}, {"a": "float"}))
DAMAGE = {
    "the record's checksum is wrong": GOOD_RECORD[:-5] + b"\x02" + GOOD_RECORD[-4:] + GOOD_RECORD,
    "the checksum of the record's length is wrong": b"\x7f" + GOOD_RECORD[1:],
    "the record is cut short": GOOD_RECORD[:-1],
    "the record is not a tf.train.Example": framed(b"\xff"),
    "the feature 'a' holds float values.*int64": FLOAT_RECORD,
}


@pytest.mark.parametrize("schema", [None, schema_of(a="INT")], ids=["inferred", "given"])
@pytest.mark.parametrize("before", [2, 150_000])
@pytest.mark.parametrize("cause", DAMAGE)
def test_a_fault_is_named_with_its_file_record_and_byte(tmp_path, cause, before, schema):
    (tmp_path / "bad").write_bytes(GOOD_RECORD * before + DAMAGE[cause])
    place = f"bad, record {before + 1} at byte {before * len(GOOD_RECORD)}"
    with pytest.raises(DataError, match=f"{place}: {cause}"):
        read_tfrecords(tmp_path / "bad", schema)


@pytest.mark.parametrize(
    ("content", "schema", "message"),
    [
        (b"1\t2\t3\n" * 9, None, "bad, record 1 at byte 0: this is not a TFRecord file"),
        (b"", None, "bad: there is no record"),
        (gzip.compress(GOOD_RECORD * 99)[:-9], None, "bad, near byte .* cut short"),
        (GOOD_RECORD, schema_of(a=("INT", [2])), "'a' has 1 values; the schema says 2"),
        (framed(b"\n\x05\n\x03\n\x01\xff"), None, "record 1 at byte 0: .* is not UTF-8"),
    ],
    ids=["text", "empty", "cut gzip", "count", "name"],
)
def test_other_faults(tmp_path, content, schema, message):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_tfrecords(tmp_path / "bad", schema)


def test_files_that_disagree_are_both_named(tmp_path):
    (tmp_path / "1").write_bytes(GOOD_RECORD)
    (tmp_path / "2").write_bytes(FLOAT_RECORD)
    with pytest.raises(DataError, match=r"2, record 1 .* float values, but int64 values in .*1, "):
        read_tfrecords(tmp_path)


def test_a_file_that_changes_after_the_check_is_not_trusted(tmp_path):
    (tmp_path / "f").write_bytes(GOOD_RECORD * 3)
    file = open_examples(Location.of(tmp_path / "f"), None, Location.of(tmp_path))
    (tmp_path / "f").write_bytes(GOOD_RECORD * 2)
    with pytest.raises(DataError, match=r"record 3 .* has changed"):
        file.read(file.spans[0], infer_specs([file]))


@pytest.mark.processes
def test_neither_function_imports_a_framework(tmp_path):
    (tmp_path / "s.pbtxt").write_text("feature { name: 'a' type: INT }")
    code = (
        "import sys; from ranking.data import read_tfrecords, write_tfrecords;"
        "from ranking.data.formats.tfrecord.schema import load_schema; load_schema(sys.argv[1]);"
        "assert not {'tensorflow', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "s.pbtxt"], check=True)


def test_tensorflow_reads_back_what_it_wrote(ray_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(reading_module, "_TASK_BYTES", 0)
    records = [
        {"n": [n], "bag": list(range(n % 3))} | ({"word": [b"w%d" % n]} if n > 50 else {})
        for n in range(60)
    ]
    (tmp_path / "in").mkdir()
    for part in range(12):
        some = records[5 * part : 5 * part + 5]
        write_tfrecord(tmp_path / "in" / f"part_{part}", some, "GZIP" if part % 2 else None)
    write_tfrecord(tmp_path / "in" / "part_12", [])
    schema = schema_of(n="INT", bag="INT", word="BYTES", never="FLOAT")
    dataset = read_tfrecords(tmp_path / "in", schema)
    assert dataset.count() == 60
    assert dataset.take(1) == [{"n": [0], "bag": [], "word": None, "never": None}]
    write_tfrecords(dataset, tmp_path / "out", schema)
    parts = sorted((tmp_path / "out").iterdir())
    assert len(parts) > 1
    assert {part.suffix for part in parts} == {".tfrecord"}
    assert read_with_tensorflow(*parts) == records

    for used in (tmp_path / "out", parts[0]):
        with pytest.raises(ConfigError, match=r"holds other files|is a file"):
            write_tfrecords(dataset, used)
    assert read_with_tensorflow(*sorted((tmp_path / "out").iterdir())) == records

    (tmp_path / "in" / "part_13").write_bytes(GOOD_RECORD[:-1])
    with pytest.raises(DataError, match=r"^\S+part_13, record 1 at byte 0: the record is cut"):
        read_tfrecords(tmp_path / "in")


def test_files_are_in_row_order_when_tasks_finish_out_of_it(ray_cluster, tmp_path):
    def slow_at_first(batch):
        import time

        if batch["id"][0] == 0:
            time.sleep(1.5)
        return {"id": batch["id"], "twice": np.stack([batch["id"]] * 2, axis=1)}

    # Another share of a CPU keeps Ray from fusing the step with the write.
    dataset = ray.data.range(12, override_num_blocks=4).map_batches(slow_at_first, num_cpus=0.5)
    write_tfrecords(dataset, tmp_path)
    expected = [{"id": [n], "twice": [n, n]} for n in range(12)]
    assert read_with_tensorflow(*sorted(tmp_path.iterdir())) == expected
    assert not dataset.context.execution_options.preserve_order


def test_a_write_that_does_not_fit_the_schema_leaves_nothing(ray_cluster, tmp_path):
    dataset = ray.data.from_arrow(pa.table({"a": [[1], [2, 3]]}))
    for schema, message in [
        (schema_of(a="FLOAT"), "holds int64 values; tf_schema says float"),
        (schema_of(a=("INT", [1])), "has a row of 2 values; tf_schema says 1"),
        (schema_of(b="INT"), "is not in tf_schema"),
    ]:
        with pytest.raises(DataError, match=f"^column 'a' {message}"):
            write_tfrecords(dataset, tmp_path, schema)
        assert not list(tmp_path.iterdir())


def test_no_rows_can_be_written_and_read(ray_cluster, tmp_path):
    write_tfrecords(ray.data.from_arrow(pa.table({"a": pa.array([], pa.int64())})), tmp_path)
    dataset = read_tfrecords(tmp_path, schema_of(a="INT"))
    assert (dataset.count(), dataset.schema().types) == (0, [pa.list_(pa.int64())])
