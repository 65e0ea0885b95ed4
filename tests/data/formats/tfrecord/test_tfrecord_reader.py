"""Model Garden's layout, in files that TensorFlow wrote."""

import gzip

import numpy as np
import pytest
import tensorflow as tf

from ranking import ConfigError, DataError
from ranking.core.features import MLPERF_BAG_SIZES
from tests.support import logs
from tests.support.runs import assert_same_batches, batches_of, source_of


def multi_hot_records(count):
    random = np.random.default_rng(0)
    return [
        logs.garden_record(
            [*row[:14], *(random.integers(0, 2**30, size).tolist() for size in MLPERF_BAG_SIZES)]
        )
        for row in logs.encoded_rows(count)
    ]


@pytest.fixture(scope="module")
def garden_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("garden") / "rows.tfrecord"
    return logs.write_tfrecord(path, multi_hot_records(1500))  # more than one scan piece


def open_source(path, settings=None):
    return source_of(path, settings, format="tfrecord")


def test_any_range_equals_what_tensorflow_parses(garden_file):
    bags = {f"sparse-feature-{14 + f}": size for f, size in enumerate(MLPERF_BAG_SIZES)}
    dense = [f"dense-feature-{number}" for number in range(1, 14)]
    spec = {name: tf.io.FixedLenFeature([size], tf.int64) for name, size in bags.items()}
    spec |= {name: tf.io.FixedLenFeature([1], tf.float32) for name in dense}
    spec["label"] = tf.io.FixedLenFeature([], tf.int64)
    parsed = tf.io.parse_example(next(iter(tf.data.TFRecordDataset(garden_file).batch(9999))), spec)
    source = open_source(garden_file)
    for start, stop in [(0, 1500), (511, 513), (1024, 1025), (700, 1500)]:
        rows = source.read(start, stop)
        np.testing.assert_array_equal(rows.label, parsed["label"][start:stop])
        expected = np.hstack([parsed[name] for name in dense])[start:stop]
        np.testing.assert_array_equal(np.nan_to_num(rows.dense, nan=-1), expected)
        expected = np.hstack([parsed[name] for name in bags])[start:stop]
        np.testing.assert_array_equal(rows.tokens.reshape(stop - start, 214), expected)


@pytest.mark.parametrize("multi_hot", [None, MLPERF_BAG_SIZES])
def test_tsv_gzip_and_tfrecord_give_the_same_shuffled_batches(tmp_path, multi_hot):
    rows = logs.encoded_rows(1300)
    (tmp_path / "a.gz").write_bytes(gzip.compress(logs.as_text(rows).encode()))
    records = [logs.garden_record(row) for row in rows]
    (tmp_path / "parts").mkdir()
    logs.write_tfrecord(tmp_path / "parts" / "0", records[:1], "GZIP")
    logs.write_tfrecord(tmp_path / "parts" / "1", records[1:])
    settings = {"trainer.epochs": 2, "features.multi_hot_sizes": multi_hot, "data.format": "tsv"}
    expected = batches_of(settings | {"data.train": logs.write_tsv(tmp_path / "a.tsv", rows)})
    assert (np.diff(expected[0]["row"]) != 1).any()
    assert_same_batches(batches_of(settings | {"data.train": tmp_path / "a.gz"}), expected)
    as_records = settings | {"data.format": "tfrecord", "data.train": tmp_path / "parts"}
    assert_same_batches(batches_of(as_records), expected)


def test_a_flipped_byte_is_found_by_the_checksum(tmp_path):
    records = [logs.garden_record(row) for row in logs.encoded_rows(30)]
    records[20]["sparse-feature-14"] = [7777]
    data = logs.write_tfrecord(tmp_path / "a", records).read_bytes()
    assert data.count(b"\x0a\x02\xe1\x3c") == 1
    (tmp_path / "a").write_bytes(data.replace(b"\x0a\x02\xe1\x3c", b"\x0a\x02\xe2\x3c"))
    offset = logs.write_tfrecord(tmp_path / "b", records[:20]).stat().st_size
    with pytest.raises(DataError, match=f"record 21 at byte {offset}: the record's checksum"):
        open_source(tmp_path / "a")
    rest = open_source(tmp_path / "a", {"data.on_bad_rows": "skip"}).read(0, 29)
    assert rest.label.tolist() == [record["label"][0] for record in records[:20] + records[21:]]


def test_a_damaged_length_cannot_be_skipped(tmp_path):
    records = [logs.garden_record(row) for row in logs.encoded_rows(30)]
    offset = logs.write_tfrecord(tmp_path / "b", records[:9]).stat().st_size
    data = bytearray(logs.write_tfrecord(tmp_path / "a", records).read_bytes())
    data[offset + 3] = 0x7F
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(DataError, match=f"record 10 at byte {offset}: the checksum of the"):
        open_source(tmp_path / "a", {"data.on_bad_rows": "skip"})


def test_a_cut_record_is_named_or_skipped(tmp_path, garden_file):
    (tmp_path / "cut").write_bytes(garden_file.read_bytes()[:-5])
    with pytest.raises(DataError, match=r"record 1500 at byte \d+: the record is cut short"):
        open_source(tmp_path / "cut")
    source = open_source(tmp_path / "cut", {"data.on_bad_rows": "skip"})
    assert len(source.read(1000, source.rows)) == 499


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"label": [2]}, "the label is 2; expected 0 or 1"),
        ({"label": []}, "label has 0 values; expected 1"),
        ({"dense-feature-2": [b"x"]}, "dense-feature-2 is 'x'; expected a number"),
        ({"sparse-feature-20": [0.5]}, "sparse-feature-20 is 0.5; expected an id"),
        ({"sparse-feature-20": [-7]}, "sparse-feature-20 is -7; expected an id"),
        ({"sparse-feature-20": [1, 100]}, "sparse-feature-20 has the id 100, beyond its table"),
        ({"sparse-feature-20": [1] * 65_537}, "65537 values; the limit is 65536"),
    ],
)
def test_a_bad_record_is_named_with_its_cause(tmp_path, change, cause):
    records = [logs.garden_record(row) for row in logs.encoded_rows(5)]
    records[3] |= change
    with pytest.raises(DataError, match=rf"record 4 at byte \d+: .*{cause}"):
        open_source(logs.write_tfrecord(tmp_path / "a", records), {"features.vocab_sizes": 100})


def test_stored_bags_must_have_the_configured_sizes(garden_file):
    assert open_source(garden_file, {"features.multi_hot_sizes": MLPERF_BAG_SIZES}).rows == 1500
    with pytest.raises((DataError, ConfigError), match=r"features\.multi_hot_sizes"):
        open_source(garden_file, {"features.multi_hot_sizes": 2})


def test_the_wrong_format_names_the_right_one(tmp_path, garden_file):
    with pytest.raises(DataError, match="data=tfrecord"):
        source_of(garden_file, format="tsv")
    with pytest.raises(DataError, match="data=tsv"):
        open_source(logs.write_tsv(tmp_path / "a.tfrecord", logs.raw_rows(3)))
