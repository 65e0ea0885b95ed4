"""TFRecords that are not in Model Garden's layout."""

import pickle

import numpy as np
import pytest

from ranking.core.errors import DataError
from ranking.core.features import MLPERF_BAG_SIZES
from ranking.data.formats.columns.roles import ColumnChoice
from ranking.data.formats.reader import ReadSettings
from tests.support import logs
from tests.support.runs import assert_same_batches, batches_of, source_of
from tests.support.tables import assert_rows, bags_of, day_arrays, scan_of, write_day

SMALL = {"features.num_dense": 1, "features.num_sparse": 2}
SKIP = {"data.on_bad_rows": "skip"}


def read(path, settings=None):
    source = source_of(path, settings, "tfrecord")
    return source.read(0, source.rows)


def keras_rs_records(labels, dense, bags, size):
    for start in range(0, len(labels), size):
        rows = slice(start, start + size)
        record = {"clicked": labels[rows, 0].tolist()}
        for number, column in enumerate(dense[rows].T, 1):
            record[f"int-feature-{number}"] = column.tolist()
        for number, ids in enumerate(bags, 14):
            record[f"categorical-feature-{number}"] = [b.astype("<i8").tobytes() for b in ids[rows]]
        yield record


@pytest.mark.parametrize(("size", "compression"), [(1, None), (300, None), (700, "GZIP")])
def test_many_rows_to_a_record_give_the_batches_of_the_same_arrays(tmp_path, size, compression):
    arrays = day_arrays(1600 if size > 1 else 40, bag_sizes=MLPERF_BAG_SIZES)
    write_day(tmp_path, 0, *arrays)
    path = logs.write_tfrecord(tmp_path / "a", keras_rs_records(*arrays, size), compression)
    settings = {"features.multi_hot_sizes": list(MLPERF_BAG_SIZES)}
    assert_same_batches(
        batches_of(settings | {"data.format": "tfrecord", "data.train": path}),
        batches_of(settings | {"data.format": "npy", "data.train": tmp_path / "day_0_dense.npy"}),
    )


@pytest.fixture(scope="module")
def two_large_records(tmp_path_factory):
    labels, dense, bags = day_arrays(2 * 4224, bag_sizes=MLPERF_BAG_SIZES)
    path = tmp_path_factory.mktemp("keras-rs") / "a"
    return logs.write_tfrecord(path, keras_rs_records(labels, dense, bags, 4224)), dense, bags


@pytest.mark.parametrize("max_rows", [None, 4500])
def test_any_range_of_records_of_keras_rs_size(two_large_records, max_rows):
    path, dense, bags = two_large_records
    source = pickle.loads(pickle.dumps(source_of(path, {"data.max_rows": max_rows}, "tfrecord")))
    assert source.rows == (max_rows or 2 * 4224)
    for start, stop in [(0, 1), (600, 1024), (4100, 4400), (4300, source.rows)]:
        rows = source.read(start, stop)
        np.testing.assert_array_equal(rows.tokens, np.hstack(bags)[start:stop].ravel())
        np.testing.assert_array_equal(rows.dense, dense[start:stop])


def test_bad_rows_and_records_among_many_rows_to_a_record(tmp_path):
    labels, dense, bags = day_arrays(2000, bag_sizes=[1] * 26)
    labels[[5, 1300]] = 3
    records = list(keras_rs_records(labels, dense, bags, 400))
    records[1]["int-feature-2"].pop()
    records[2]["categorical-feature-14"][0] = b"\0\0\0"
    path = logs.write_tfrecord(tmp_path / "a", records)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DataError, match="a, row 6 of the record at byte 0: the label is 3"):
        read(path)
    scan = scan_of(path, ReadSettings(ColumnChoice(13, 26), skip_bad_rows=True), tmp_path / "c")
    causes = ["row 6 ", "399 values for 400 rows", "not whole int64", "row 101 ", "cut short"]
    assert all(cause in fault for cause, fault in zip(causes, scan.faults(), strict=True))
    kept = np.setdiff1d(np.r_[:400, 1200:1600], [5, 1300])
    for start, stop in [(0, len(kept)), (100, 450), (520, 700)]:
        np.testing.assert_array_equal(
            scan.source().read(start, stop).dense, dense[kept[start:stop]]
        )


def test_many_rows_to_a_record_with_text_tokens_and_integer_bags(tmp_path):
    record = {"label": [0, 1], "I1": [3, 4], "C1": [b"0a", b""], "C2": [1, 2, 3, 4]}
    rows = read(logs.write_tfrecord(tmp_path / "a", [record]), SMALL)
    assert bags_of(rows) == [[[10], [1, 2]], [[-1], [3, 4]]]


def test_other_names_and_tokens_as_bytes(tmp_path):
    rows = logs.raw_rows(200)

    def record(row):
        dense = {f"num_{n}": [int(cell)] if cell else [] for n, cell in enumerate(row[1:14])}
        tokens = {f"cat_{n}": [cell.encode()] for n, cell in enumerate(row[14:])}
        return {"is_click": [float(row[0])], **dense, **tokens}

    assert_rows(read(logs.write_tfrecord(tmp_path / "a", map(record, rows))), rows)


@pytest.mark.parametrize("names", [("dense_features", "cat"), ("x", "z")])
@pytest.mark.parametrize("encoded", [False, True])
def test_all_features_of_a_kind_in_one_list(tmp_path, names, encoded):
    rows = logs.encoded_rows(50) if encoded else logs.raw_rows(50)
    records = [
        {
            "label": [int(row[0])],
            names[0]: [float(cell or "nan") for cell in row[1:14]],
            names[1]: [int(cell) if encoded else cell.encode() for cell in row[14:]],
        }
        for row in rows
    ]
    named = {"data.dense_columns": ["x"], "data.sparse_columns": ["z"]} if "x" in names else {}
    assert_rows(read(logs.write_tfrecord(tmp_path / "a", records), named), rows, encoded=encoded)


def small_record(row, **features):
    return {"label": [row % 2], "I1": [float(row)], "C1": [row], **features}


def test_a_feature_may_change_its_kind_from_record_to_record(tmp_path):
    records = [
        {"label": [1], "I1": [1.5], "C1": [1, 2], "C2": [b"3"]},
        {"label": [0.0], "I1": [b"2.5"], "C1": [b"4"], "C2": [5.0, 6.0]},
        {"label": [1], "I1": [7], "C1": [8], "C2": [9.0, 0.25]},
        {"label": [b"1"], "I1": [3], "C1": [10.0], "C2": [11]},
    ]
    path = logs.write_tfrecord(tmp_path / "a", records)
    settings = SMALL | {"data.encoded": True}
    with pytest.raises(DataError, match=r"record 3 .*: C2 is 0\.25; expected an id"):
        read(path, settings)
    rows = read(path, settings | SKIP)
    assert (rows.label.tolist(), rows.dense.tolist()) == ([1, 0, 1], [[1.5], [2.5], [3]])
    assert bags_of(rows) == [[[1, 2], [3]], [[4], [5, 6]], [[10], [11]]]


@pytest.mark.parametrize("compression", [None, "GZIP"])
@pytest.mark.parametrize("size", [2**20 - 60, 3 << 20])
def test_a_first_record_larger_than_the_head(tmp_path, compression, size):
    records = [small_record(0, C2=[5], image=[b"x" * size]), small_record(1, C2=[6])]
    rows = read(logs.write_tfrecord(tmp_path / "a", records, compression), SMALL)
    assert bags_of(rows) == [[[0], [5]], [[1], [6]]]


def test_a_feature_absent_from_the_first_records(tmp_path):
    records = [small_record(row, note=[b"x" * 10_000]) for row in range(300)]
    path = logs.write_tfrecord(tmp_path / "a", [*records, small_record(300, C2=[7, 8])])
    assert bags_of(read(path, SMALL))[-2:] == [[[299], []], [[300], [7, 8]]]


def test_a_feature_absent_from_a_whole_later_file(tmp_path):
    logs.write_tfrecord(tmp_path / "part-0", [small_record(0, C2=[7])])
    later = logs.write_tfrecord(tmp_path / "part-1", [small_record(1)])
    assert bags_of(read(tmp_path, SMALL)) == [[[0], [7]], [[1], []]]
    with pytest.raises(DataError, match=r"found 1 sparse features, and features\.num_sparse is 2"):
        read(later, SMALL)
    logs.write_tfrecord(later, [{"label": [1], "other": [2]}])
    with pytest.raises(DataError, match=r"part-1: it lacks .* columns I1, C1, C2"):
        read(tmp_path, SMALL)


def test_one_record_with_two_labels_is_a_bad_row(tmp_path):
    records = [small_record(row, C2=[1]) for row in range(3)]
    records[0]["label"] = [0, 1]
    with pytest.raises(DataError, match="record 1 at byte 0: label has 2 values"):
        read(logs.write_tfrecord(tmp_path / "a", records), SMALL)


def test_a_file_that_deepctr_wrote(criteo):
    rows = read(criteo / "as-saved" / "named-columns.tfrecords")
    assert (len(rows), rows.label.sum()) == (160, 37)
    assert 0 <= rows.dense.min() < rows.dense.max() <= 1.001
