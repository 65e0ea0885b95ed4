"""Model Garden's multi-hot records to batches. Both sides verify every checksum."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import logs
from benchmarks.case import Case, Contender, Setting, Target, Work
from benchmarks.reading import BATCH_SIZE, ours_in_process, reading
from ranking.core.features import MLPERF_BAG_SIZES


def _file(setting: Setting) -> Path:
    return logs.multi_hot_tfrecord(setting, 4096 if setting.quick else 131_072)


def _tf_data(setting: Setting) -> Iterator[Work]:
    import tensorflow as tf

    features = {"label": tf.io.FixedLenFeature([], tf.int64)}
    features |= {key: tf.io.FixedLenFeature([1], tf.float32) for key in logs.DENSE_KEYS}
    for key, size in zip(logs.SPARSE_KEYS, MLPERF_BAG_SIZES, strict=True):
        features[key] = tf.io.FixedLenFeature([size], tf.int64)

    def parse(records: Any) -> dict[str, Any]:
        columns = tf.io.parse_example(records, features)
        return {
            "label": tf.cast(columns["label"], tf.float32),
            "dense": tf.concat([columns[key] for key in logs.DENSE_KEYS], 1),
            "ids": tf.concat([columns[key] for key in logs.SPARSE_KEYS], 1),
        }

    records = tf.data.TFRecordDataset(str(_file(setting)), buffer_size=1 << 20)
    dataset = records.batch(BATCH_SIZE).map(parse)
    yield reading(lambda: dataset)


CASES = [
    Case(
        "tfrecord",
        "Multi-hot TFRecord to batches, checksums on",
        (
            Contender("ours", lambda setting: ours_in_process(_file(setting))),
            Contender("tf.data", _tf_data),
        ),
        (Target(("tf.data",), must=3, aim=6),),
        prepare=_file,
        per_core=True,
    )
]
