"""`tf.train.Example` records of any features, made and parsed by TensorFlow."""

import struct

import tensorflow as tf
from hypothesis import strategies as st
from tensorflow_metadata.proto.v0 import schema_pb2

LISTS = {"bytes": "bytes_list", "float": "float_list", "int64": "int64_list"}
VALUES = {
    "bytes": st.binary(max_size=200),
    "float": st.floats(width=32, allow_nan=False),
    "int64": st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300),
}


@st.composite
def typed_records(draw):
    """({name: kind}, records). A record is {name: values}, and may lack any feature."""
    kinds = draw(st.dictionaries(st.text(max_size=12), st.sampled_from(list(LISTS)), min_size=1))
    lists = {name: st.lists(VALUES[kind], max_size=20) for name, kind in kinds.items()}
    return kinds, draw(st.lists(st.fixed_dictionaries({}, optional=lists), min_size=1, max_size=5))


def serialized(record, kinds):
    example = tf.train.Example()
    for name, values in record.items():
        held = getattr(example.features.feature[name], LISTS[kinds[name]])
        held.SetInParent()
        held.value.extend(values)
    return example.SerializeToString(deterministic=True)


def parsed(payload):
    """{name: (kind, values)}; the kind is None for a feature that has no list."""
    features = {}
    for name, feature in tf.train.Example.FromString(payload).features.feature.items():
        held = feature.WhichOneof("kind")
        values = list(getattr(feature, held).value) if held else []
        features[name] = (held and held.removesuffix("_list"), values)
    return features


def read_with_tensorflow(*paths):
    records = tf.data.TFRecordDataset(list(map(str, paths))).as_numpy_iterator()
    return [{name: values for name, (_, values) in parsed(one).items()} for one in records]


def _crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 if crc & 1 else crc >> 1
    return crc


_CRC = list(map(_crc_of_byte, range(256)))


def checksum(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _CRC[(crc ^ byte) & 255]
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def framed(*payloads):
    parts = (part for payload in payloads for part in (struct.pack("<Q", len(payload)), payload))
    return b"".join(part + checksum(part) for part in parts)


def schema_of(**features):
    """From name="INT", or name=("INT", shape)."""
    schema = schema_pb2.Schema()
    for name, form in features.items():
        kind, shape = (form, None) if isinstance(form, str) else form
        feature = schema.feature.add(name=name, type=kind)
        if shape is not None:
            feature.shape.CopyFrom(schema_pb2.FixedShape(dim=[{"size": n} for n in shape]))
    return schema
