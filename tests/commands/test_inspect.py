import json

import numpy as np
import pytest
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from ranking import DataError, cli
from tests.support import logs
from tests.support.runs import assert_same_batches, batches_of, job_of


@pytest.fixture
def inspect(tmp_path_factory):
    def run(path, *overrides):
        output = tmp_path_factory.mktemp("inspected") / "facts.json"
        assert cli.main(["inspect", f"input={path}", f"output={output}", *overrides]) == 0
        return json.loads(output.read_text())

    return run


def test_the_figures_are_those_of_the_rows(tmp_path, inspect, capsys):
    rows = logs.raw_rows(3000)
    for day, part in enumerate((rows[:1000], rows[1000:])):
        logs.write_tsv(tmp_path / f"day_{day}", [logs.header(), *part])
    facts = inspect(tmp_path)
    labels, dense, tokens = logs.parse_rows(rows)
    assert (facts["format"], facts["rows"], facts["clicks"]) == ("tsv", 3000, labels.sum())
    rates = [file["click_rate"] for file in facts["files"]]
    assert rates == pytest.approx([labels[:1000].mean(), labels[1000:].mean()])
    for found, values in zip(facts["dense"], dense.T, strict=True):
        expected = np.isnan(values).mean(), np.nanmin(values), np.nanmax(values)
        assert (found["missing_share"], found["min"], found["max"]) == expected
    for found, values in zip(facts["sparse"], tokens.T, strict=True):
        assert found["missing_share"] == (values == -1).mean()
        assert found["cardinality"] == pytest.approx(len(set(values) - {-1}), rel=0.04)
    assert facts["warnings"] == []
    output = capsys.readouterr().out
    assert all(word in output for word in ("day_1", "I13", "C26", "Nothing looks wrong"))


def test_what_looks_wrong_gets_a_warning(tmp_path, inspect):
    for day in (0, 1, 3, 7):
        rows = [["0", "", *row[2:]] for row in logs.raw_rows(120, seed=min(day, 3))]
        logs.write_tsv(tmp_path / f"day_{day}.gz", [logs.header(), *rows])
    labels, days, copies, empty = inspect(tmp_path)["warnings"]
    assert labels == "every label is 0."
    assert days.endswith("day_2, day_4 to day_6.")
    assert "day_3.gz and" in copies
    assert empty == "no row has a value for I1."


def test_rows_without_a_label_have_no_clicks(tmp_path, inspect):
    facts = inspect(logs.write_tsv(tmp_path / "test.txt", [row[1:] for row in logs.raw_rows(9)]))
    assert (facts["rows"], facts["clicks"], facts["warnings"]) == (9, None, [])


def test_kaggles_folder_counts_clicks_in_the_labelled_file_alone(tmp_path, inspect):
    rows = logs.raw_rows(40)
    logs.write_tsv(tmp_path / "train.txt", rows)
    logs.write_tsv(tmp_path / "test.txt", [row[1:] for row in logs.raw_rows(9, seed=1)])
    facts = inspect(tmp_path)
    assert facts["click_rate"] == logs.parse_rows(rows)[0].mean(dtype=float)
    assert "test.txt has no label" in facts["warnings"][0]


def test_an_output_that_is_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    path = logs.write_tsv(tmp_path / "a", logs.raw_rows(9))
    assert cli.main(["inspect", f"input={path}", f"output={tmp_path / 'link'}"]) == 0
    assert json.loads((tmp_path / "target").read_text())["rows"] == 9


def test_bad_rows_are_refused_or_listed(tmp_path, inspect, capsys):
    rows = logs.raw_rows(9)
    rows[2][0] = rows[5][0] = "7"
    path = logs.write_tsv(tmp_path / "a", rows)
    assert cli.main(["inspect", f"input={path}"]) == 2
    assert "line 3: the label is '7'" in capsys.readouterr().err
    facts = inspect(path, "data.on_bad_rows=skip")
    assert (facts["rows"], facts["skipped_rows"]) == (7, 2)
    assert [fault.split(", ")[1][:6] for fault in facts["skipped"]] == ["line 3", "line 6"]


def test_the_input_is_never_the_output(tmp_path):
    path = logs.write_tsv(tmp_path / "a", logs.raw_rows(9))
    assert cli.main(["inspect", f"input={path}", f"output={path}"]) == 2
    assert path.read_text() == logs.as_text(logs.raw_rows(9))


def test_a_prepared_folder_shows_all_its_rows_and_its_encoding(tmp_path, inspect):
    making = "data=synthetic data.max_rows=90 data.eval_rows=10 cluster.num_workers=0"
    assert (
        cli.main(["prepare", f"output={tmp_path}", "features.num_sparse=2", *making.split()]) == 0
    )
    facts = inspect(tmp_path)
    assert (facts["format"], facts["rows"], facts["encoding"]["bag_sizes"]) == (
        "parquet",
        100,
        [3, 2],
    )


def test_a_schema_of_text_names_its_columns(tmp_path, inspect):
    path = logs.write_tsv(tmp_path / "a", [logs.header(), *logs.raw_rows(9)])
    inspect(path, f"schema_output={tmp_path / 'schema.pbtxt'}")
    schema = text_format.Parse((tmp_path / "schema.pbtxt").read_text(), schema_pb2.Schema())
    assert [feature.name for feature in schema.feature] == logs.header()
    types = [schema_pb2.INT, *[schema_pb2.FLOAT] * 13, *[schema_pb2.BYTES] * 26]
    assert [feature.type for feature in schema.feature] == types


def test_a_written_schema_is_the_truth_in_training(tmp_path, inspect):
    def records(change):
        return [{"label": [n % 2], "I1": [0.5], "C1": [n], **change(n)} for n in range(40)]

    path = logs.write_tfrecord(tmp_path / "a", records(lambda n: {"C2": [3] * (n % 3)}))
    shape = {"features.num_dense": 1, "features.num_sparse": 2}
    inspect(path, *(f"{k}={v}" for k, v in shape.items()), f"schema_output={tmp_path / 's'}")
    plain = shape | {"data.format": "tfrecord", "data.train": path}
    settings = plain | {"data.schema": tmp_path / "s"}
    assert_same_batches(batches_of(settings), batches_of(plain))

    logs.write_tfrecord(path, records(lambda n: {"C2": [3]}))
    assert (job_of(plain).features.bag_sizes, job_of(settings).features.bag_sizes) == ((1, 1), None)
    logs.write_tfrecord(path, records(lambda n: {}))
    assert job_of(settings).train.take(np.arange(2))["lengths"].tolist() == [[1, 0], [1, 0]]
    logs.write_tfrecord(path, records(lambda n: {"I1": [7]} if n == 30 else {}))
    with pytest.raises(DataError, match=r"a, record 31 at .*'I1' holds int64 .* schema says float"):
        job_of(settings)
    assert job_of(settings | {"data.on_bad_rows": "skip"}).order.rows == 35


@pytest.mark.parametrize(
    ("name", "format", "rows", "clicks"),
    [
        ("unlabelled.csv", "tsv", 1999, None),
        ("terabyte.gz", "tsv", 1000, 21),
        ("named-columns.tfrecords", "tfrecord", 160, 37),
        ("spark-ids.parquet", "parquet", 2200, 57),
    ],
)
def test_published_files_are_recognised(criteo, inspect, name, format, rows, clicks):
    facts = inspect(criteo / "as-saved" / name)
    assert (facts["format"], facts["rows"], facts["clicks"]) == (format, rows, clicks)
