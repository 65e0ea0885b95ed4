"""The compiled decoder and encoder of Example records, against TensorFlow's own."""

import struct

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from ranking.core.errors import DataError
from ranking.data.formats.feature_spec import BYTES, FLOAT, KIND_NAMES
from ranking.data.formats.tfrecord import example_writer, framing
from ranking.data.formats.tfrecord.example_fields import ABSENT
from ranking.data.formats.tfrecord.example_writer import encode_examples
from ranking.data.formats.tfrecord.examples import decode_examples, feature_names
from ranking.data.formats.tfrecord.framing import BAD_CHECKSUM, CUT_SHORT, GOOD, MALFORMED, TOO_LONG
from tests.support.example_records import (
    checksum,
    framed,
    parsed,
    read_with_tensorflow,
    serialized,
    typed_records,
)

ARROW = {"bytes": pa.binary(), "float": pa.float32(), "int64": pa.int64()}
KINDS = {"text": "bytes", "x": "float", "ids": "int64", "none": "int64"}
SAMPLE = {"text": [b"ab", b""], "x": [1.5, -2.0], "ids": [0, 300, -1], "none": []}


def decoded(content, known=()):
    """For each record what `parsed` gives, or the code of its fault."""
    data = np.frombuffer(content, np.uint8)
    offsets, code = framing.record_offsets(data)
    assert code == GOOD
    names = feature_names(data, offsets, known)
    examples = decode_examples(data, offsets, names)
    values, records = iter(examples.values[: examples.counts.sum()].tolist()), []
    columns = examples.codes.tolist(), examples.kinds.tolist(), examples.counts.tolist()
    for code, kinds, counts in zip(*columns, strict=True):
        record = {}
        for name, kind, count in zip(names, kinds, counts, strict=True):
            items = [next(values) for _ in range(count)]
            if kind == BYTES:
                items = [content[item >> 32 :][: item & 0xFFFFFFFF] for item in items]
            elif kind == FLOAT:
                items = [struct.unpack("<f", struct.pack("<I", item))[0] for item in items]
            if kind != ABSENT:
                record[name] = (KIND_NAMES.get(kind), items)
        records.append(record if code == GOOD else code)
    return records


def field(number, content):
    assert len(content) < 128
    return bytes([number << 3 | 2, len(content)]) + content


def example(*entries):
    return field(1, b"".join(field(1, entry) for entry in entries))


def entry(name, feature):
    return field(1, name) + field(2, feature)


@given(typed_records())
def test_the_decoder_agrees_with_tensorflow(case):
    kinds, records = case
    payloads = [serialized(record, kinds) for record in records]
    assert decoded(framed(*payloads)) == list(map(parsed, payloads))


SEVEN = field(3, field(1, b"\x07"))
UNUSUAL = {
    "empty": b"",
    "no kind": example(entry(b"a", b"")),
    "no value": example(field(1, b"a")),
    "no key": example(field(2, SEVEN)),
    "value before key": example(field(2, SEVEN) + field(1, b"a")),
    "unpacked integers": example(entry(b"a", field(3, b"\x08\x01\x08\x96\x01"))),
    "unpacked floats": example(entry(b"a", field(2, b"\x0d\0\0\x80\x3f\x0d\0\0\0\x40"))),
    "a list in two parts": example(entry(b"a", SEVEN + SEVEN)),
    "two kinds": example(entry(b"a", SEVEN + field(1, field(1, b"x")))),
    "a key twice": example(entry(b"a", field(1, field(1, b"x"))), entry(b"a", SEVEN)),
    "joined examples": example(entry(b"a", SEVEN)) + example(entry(b"b", SEVEN)),
    "unknown fields": b"\x28\x01" + example(entry(b"a", b"\x29" + bytes(8) + SEVEN)),
}


@pytest.mark.parametrize("payload", UNUSUAL.values(), ids=UNUSUAL)
def test_unusual_encodings_mean_what_they_do_to_tensorflow(payload):
    assert decoded(framed(payload)) == [parsed(payload)]


@pytest.mark.parametrize("extra", [field(3, b"a"), field(1, b"b"), field(2, SEVEN)])
def test_an_entry_with_more_than_a_name_and_a_value_is_refused(extra):
    assert decoded(framed(example(entry(b"a", SEVEN) + extra))) == [MALFORMED]


def test_many_names_with_one_ending_are_told_apart():
    record = {f"{number:03d}_embedding": [number] for number in range(300)}
    payload = serialized(record, dict.fromkeys(record, "int64"))
    assert decoded(framed(payload)) == [parsed(payload)]


EDITS = st.tuples(st.integers(0, 90), st.integers(0, 2), st.binary(max_size=2))


@settings(max_examples=1500)
@given(st.lists(EDITS, min_size=1, max_size=3))
def test_a_mutated_record_is_refused_or_read_as_tensorflow_reads_it(edits):
    good = serialized(SAMPLE, KINDS)
    payload = bytearray(good)
    for position, removed, added in edits:
        payload[position : position + removed] = added
    before, ours, after = decoded(framed(good, bytes(payload), good), SAMPLE)
    assert before == after == parsed(good)
    assert_agrees(ours, bytes(payload))


def test_changes_of_one_byte_anywhere():
    good = serialized(SAMPLE, KINDS)
    payloads = [
        good[:position] + bytes([byte]) + good[position + 1 :]
        for position in range(len(good))
        for byte in range(256)
    ]
    refused = 0
    for payload in payloads[::3]:
        (ours,) = decoded(framed(payload), SAMPLE)
        refused += ours == MALFORMED
        assert_agrees(ours, payload)
    assert 0.1 < 3 * refused / len(payloads) < 0.9


def assert_agrees(ours, payload):
    try:
        theirs = parsed(payload)
    except DecodeError:
        # The decoder leaves it to its callers to refuse names that are not UTF-8.
        assert ours == MALFORMED or any(
            name != name.encode(errors="replace").decode() for name in ours
        ), payload
        return
    if ours == MALFORMED:  # then it must hold something that is no part of an Example
        message = tf.train.Example.FromString(payload)
        message.DiscardUnknownFields()
        assert message.ByteSize() < len(payload), payload
    else:
        np.testing.assert_equal(ours, theirs, err_msg=repr(payload))


def test_any_flipped_bit_fails_a_checksum():
    content = framed(serialized(SAMPLE, KINDS))
    for bit in range(8 * len(content)):
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        if bit // 8 < framing.HEADER_BYTES:
            assert (
                framing.record_offsets(np.frombuffer(bytes(damaged), np.uint8))[1] == BAD_CHECKSUM
            )
        else:
            assert decoded(bytes(damaged)) == [BAD_CHECKSUM]


def test_the_checksum_table_equals_the_instruction():
    data = np.frombuffer(bytes(range(32)), np.uint8)
    crc = 0xFFFFFFFF
    for word in data.view(np.uint64):
        crc = framing.crc_word_by_table(crc, word)
    crc ^= 0xFFFFFFFF
    assert crc == 0x46DD794E  # RFC 3720, B.4
    assert framing.masked_crc(data, 0, 32) == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def test_the_walk_stops_at_a_cut_or_an_absurd_length():
    whole = framed(b"abc")
    for size in range(1, len(whole)):
        offsets, code = framing.record_offsets(np.frombuffer(whole + whole[:size], np.uint8))
        assert (offsets.tolist(), code) == ([0, len(whole)], CUT_SHORT)
    for size in (framing.MAX_RECORD_BYTES + 1, 2**32, 2**64 - 1):
        header = struct.pack("<Q", size)
        assert (
            framing.record_offsets(np.frombuffer(header + checksum(header), np.uint8))[1]
            == TOO_LONG
        )


@given(typed_records())
def test_the_encoder_agrees_with_tensorflow(case):
    kinds, records = case
    columns = {
        name: pa.array([record.get(name) for record in records], pa.list_(ARROW[kind]))
        for name, kind in kinds.items()
    }
    for row, record in enumerate(records):
        content = encode_examples(pa.table(columns).slice(row, 1))
        payload = content[framing.HEADER_BYTES : -framing.FOOTER_BYTES]
        assert content == framed(payload)
        assert parsed(payload) == {name: (kinds[name], values) for name, values in record.items()}
        assert not record or len(payload) == len(serialized(record, kinds))


MATRICES = np.arange(8, dtype=np.int16).reshape(2, 2, 2)
COLUMNS = {
    "int8": (pa.array([-1, None], pa.int8()), [[-1], None]),
    "uint64": (pa.array([2**63 - 1, 0], pa.uint64()), [[2**63 - 1], [0]]),
    "bool": (pa.array([True, False]), [[1], [0]]),
    "float16": (pa.array(np.array([0.5, -2], np.float16)), [[0.5], [-2.0]]),
    "float64": (pa.array([1e300, None]), [[np.inf], None]),
    "text": (pa.array(["é", ""]), [["é".encode()], [b""]]),
    "empty text": (pa.array(["", None]), [[b""], None]),
    "view": (pa.array([None, "a"], pa.string_view()), [None, [b"a"]]),
    "fixed bytes": (pa.array([b"a\0", None], pa.binary(2)), [[b"a\0"], None]),
    "dictionary": (pa.array(["a", None]).dictionary_encode(), [[b"a"], None]),
    "large list": (pa.array([[], ["a"]], pa.large_list(pa.string())), [[], [b"a"]]),
    "fixed list": (pa.array([None, [1, 2]], pa.list_(pa.int32(), 2)), [None, [1, 2]]),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(MATRICES), [[0, 1, 2, 3], [4, 5, 6, 7]]),
    "chunks": (pa.chunked_array([["a"], ["x", "b"]]).take([0, 2]), [[b"a"], [b"b"]]),
    "nulls": (pa.nulls(2), [None, None]),
    "untyped lists": (pa.array([[], None]), [None, None]),
}


@pytest.mark.parametrize(("column", "expected"), COLUMNS.values(), ids=COLUMNS)
def test_tensorflow_reads_every_type_of_column(tmp_path, monkeypatch, column, expected):
    monkeypatch.setattr(example_writer, "_SLICE_BYTES", 1)
    table = pa.table({"a": column})
    (tmp_path / "f").write_bytes(encode_examples(pa.concat_tables([table, table])))
    assert [record.get("a") for record in read_with_tensorflow(tmp_path / "f")] == expected * 2


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([[1, None]]), "'a' has a null inside a list"),
        (pa.array([[[1], [2, 3]]]), "'a' has the type list<item: list"),
        (pa.array([{"b": 1}]), "'a' has the type struct"),
        (pa.array([1], pa.timestamp("s")), "'a' has the type timestamp"),
        (pa.array([2**63], pa.uint64()), "'a' has the value 9223372036854775808"),
    ],
)
def test_what_a_record_cannot_hold_is_refused(column, message):
    with pytest.raises(DataError, match=message):
        encode_examples(pa.table({"a": column}))


def test_no_record_is_written_that_could_not_be_read():
    with pytest.raises(DataError, match="limit is 64 MiB"):
        encode_examples(pa.table({"a": [bytes(framing.MAX_RECORD_BYTES)]}))
