"""What a schema says of one feature."""

from dataclasses import dataclass

BYTES, FLOAT, INT64 = 1, 2, 3  # the field numbers of `tf.train.Feature`
KIND_NAMES = {BYTES: "bytes", FLOAT: "float", INT64: "int64"}


@dataclass(frozen=True)
class FeatureSpec:
    name: str
    kind: int  # BYTES, FLOAT or INT64
    count: int | None  # the number of values in a record that has the feature; None: any
    shape: tuple[int, ...] | None = None  # of those values, unless a flat list; () is a scalar
