"""Valid, oddly encoded and damaged records, against an independent reader.

FUZZ_SECONDS=600 goes on for that long in all. A failure names its seed.
"""

import os
import struct
import time
from contextlib import suppress
from itertools import count, takewhile
from random import Random

import numpy as np
import pytest
import tensorflow as tf

from ranking import ConfigError, DataError
from ranking.core.system.storage import Location
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.feature_spec import KIND_NAMES
from ranking.data.formats.row_check import ANY_COUNT
from ranking.data.formats.table import TableLayout
from ranking.data.formats.tfrecord import fast_path, feature_keys, framing, row_records, wire
from ranking.data.formats.tfrecord.batched_records import MAX_RECORD_ROWS, BatchedLayout, Records
from ranking.data.formats.tfrecord.example_fields import ABSENT, SINGLE_STEPS
from ranking.data.formats.tfrecord.example_file import infer_specs, open_examples
from ranking.data.formats.tfrecord.examples import decode_examples, feature_names
from ranking.data.formats.tfrecord.framing import BAD_CHECKSUM, CUT_SHORT, GOOD, MALFORMED, TOO_LONG
from tests.support import record_reference as reference
from tests.support.odd_records import OddWriter, damaged_file
from tests.support.record_reference import NO_LIST
from tests.support.runs import source_of
from tests.support.tables import bags_of

ENDS = {"end": GOOD, "checksum": BAD_CHECKSUM, "cut": CUT_SHORT, "long": TOO_LONG}
NAMES = ("", "a", "é", "eight_by", "sparse-feature-14", "sparse-feature-15", "long " * 30)
ROW_NAMES = ("label", "I1", "a name of more than three words", "C2")
ID_LIMIT = 2**60
TABLE = TableLayout(
    Columns(ROW_NAMES, label=0, weight=None, id=None, dense=(1,), sparse=(2, 3)),
    1,
    (ANY_COUNT, ANY_COUNT),
    True,
    (ID_LIMIT, ID_LIMIT),
)
BAD, UNKNOWN = "bad", "unknown"  # rows; the latter has values whose meaning is tested elsewhere


def some_values(random, kind, size):
    if kind == "bytes":
        return [random.randbytes(random.choice((0, 1, 8, 130))) for _ in range(size)]
    if kind == "float":
        return list(struct.unpack(f"<{size}f", random.randbytes(4 * size)))
    return [random.choice((1, 1, 1, -1)) * some_id(random, 63) for _ in range(size)]


def some_id(random, most_bits=56):
    return random.getrandbits(random.choice((3, 7, 8, 14, 21, 22, 28, 29, most_bits)))


def some_writer(random):
    return OddWriter(random, random.choice((0, 0, 0.02, 0.3)), random.choice((5, 5, 5, 5, 6)))


def any_record(random, kinds):
    features, lists = {}, {}
    for name, kind in kinds.items():
        size, form = random.choice((0, 1, 1, 2, 5, 40)), random.random()
        if form < 0.7:
            features[name] = (kind, some_values(random, kind, size)) if form > 0.05 else (None, [])
        if 0.69 < form < 0.85:
            sizes = random.choices((1, 0, 2), (60, 1, 1), k=min(size, 9))
            steps = zip(random.choices((kind, "float"), (60, 1), k=9), sizes, strict=False)
            lists[name] = [(step[0], some_values(random, *step)) for step in steps]
    return some_writer(random).record(features, lists)


def any_file(random):
    names = random.sample(NAMES, random.randint(1, 4))
    kinds = {name: random.choice(list(KIND_NAMES.values())) for name in names}
    return damaged_file(random, [any_record(random, kinds) for _ in range(random.randint(1, 3))])


def click_file(random, rows=1, packed=False):
    """Records of one shape, as the fast path wants them."""
    sizes, writer, payloads = [random.choice((1, 2, 9, 40)), 1], some_writer(random), []
    for _ in range(random.randint(1, 3)):
        features = {
            "label": ("int64", random.choices((0, 1), k=rows)),
            "I1": ("float", [random.uniform(-9, 9) for _ in range(rows)]),
            "unused": ("bytes", [b"x" * random.randrange(80)]),
        }
        for name, size in zip(ROW_NAMES[2:], sizes, strict=True):
            ids = [some_id(random) for _ in range(rows * size)]
            bags = [struct.pack(f"<{size}q", *ids[row * size :][:size]) for row in range(rows)]
            features[name] = ("bytes", bags) if packed else ("int64", ids)
        lists = {}
        if random.random() < 0.05:
            kind, values = features.pop("C2")
            lists["C2"] = [(kind, [value]) for value in values]
        payloads.append(writer.record(features, lists))
    return damaged_file(random, payloads)


def records_of(content):
    return reference.frames(content, framing.MAX_RECORD_BYTES)[0]


def features_of(examples):
    """Of each record, as the reference gives them."""
    records = [{} for _ in examples.codes]
    for at, name in enumerate(examples.names):
        columns = {kind: iter(examples.column(at, kind).to_pylist()) for kind in KIND_NAMES}
        for record, features in enumerate(records):
            kind, size = examples.kinds[record, at], examples.counts[record, at]
            if examples.forms[record, at] > SINGLE_STEPS:
                features[name] = NO_LIST
            elif kind != ABSENT:
                features[name] = (KIND_NAMES.get(kind), [next(columns[kind]) for _ in range(size)])
    return records


def assert_same(ours, theirs):
    assert repr(ours) == repr(theirs)  # NaN is then equal to NaN


def check_the_decoder(random, folder):
    content = any_file(random)
    data = np.frombuffer(content, np.uint8)
    offsets, code = framing.record_offsets(data)
    records, end, why = reference.frames(content, framing.MAX_RECORD_BYTES)
    assert (offsets.tolist(), code) == ([*(at for at, _ in records), end], ENDS[why])
    asked = random.sample(NAMES, 3) if random.random() < 0.3 else None
    examples = decode_examples(data, offsets, asked or feature_names(data, offsets))
    for code, ours, (_, payload) in zip(
        examples.codes, features_of(examples), records, strict=True
    ):
        theirs = None if payload is None else reference.parse(payload, asked)
        if theirs is None:
            assert (code, ours) == (BAD_CHECKSUM if payload is None else MALFORMED, {})
        elif code != MALFORMED or not theirs.may_be_refused:
            assert code == GOOD
            assert_same(sorted(ours.items()), sorted(theirs.features.items()))


def row_of(features):
    """(label, dense value, bags), BAD or UNKNOWN."""
    held = [features.get(name, (None, [])) for name in ROW_NAMES]
    if NO_LIST in held:
        return BAD
    label, dense, *bags = (values for _, values in held)
    kinds = zip(held, ("int64", "float", "int64", "int64"), strict=True)
    if any(values and kind != usual for (kind, values), usual in kinds):
        return UNKNOWN
    ids = [value for bag in bags for value in bag]
    if label not in ([0], [1]) or len(dense) > 1 or not all(-1 <= id < ID_LIMIT for id in ids):
        return BAD
    if not np.isfinite(dense).all():
        return UNKNOWN
    return float(label[0]), dense[0] if dense else float("nan"), bags


def assert_rows(decoded, expected):
    """`expected` has what `row_of` says of each position."""
    rows = decoded.rows
    found = zip(rows.label.tolist(), rows.dense[:, 0].tolist(), bags_of(rows), strict=True)
    ours = dict(zip(decoded.offsets.tolist(), found, strict=True))
    ours |= {fault.offset: BAD for fault in decoded.faults}
    assert decoded.records == len(rows) + decoded.bad_rows == len(ours)
    for at in ours.keys() | expected.keys():
        if expected.get(at) != UNKNOWN:
            assert_same(ours.get(at), expected.get(at))


def whole_part(content):
    """What a file's reader passes on: whole records, and perhaps a cut one."""
    records, end, why = reference.frames(content, framing.MAX_RECORD_BYTES)
    if why == "cut":
        return np.frombuffer(content, np.uint8), [*records, (end, None)]
    return np.frombuffer(content[:end], np.uint8), records


def check_rows(random, folder):
    data, records = whole_part(click_file(random))
    expected = {}
    for at, payload in records:
        theirs = None if payload is None else reference.parse(payload, ROW_NAMES)
        expected[at] = BAD if theirs is None else row_of(theirs.features)
    with pytest.MonkeyPatch.context() as patch:
        for _ in ("with the fast path", "without"):
            decoded = row_records.TFRecordLayout(TABLE).decode(data)
            assert_rows(decoded, expected | refused_groups(records, decoded))
            patch.setattr(row_records, "uniform_rows", lambda *arguments: None)


def refused_groups(records, decoded, scale=1):
    """The records that we may refuse, and did."""
    refused = {f.offset for f in decoded.faults if "not a tf.train.Example" in f.cause}
    parsed = {at: reference.parse(one, ROW_NAMES) for at, one in records if at * scale in refused}
    return {at: BAD for at, theirs in parsed.items() if theirs and theirs.may_be_refused}


def rows_of_batch(theirs, packed):
    """As `row_of` gives them. A record that cannot be shared out among rows is one bad row."""
    if theirs is None or theirs.sequences:
        return [BAD]
    held = {name: theirs.features.get(name, (None, [])) for name in ROW_NAMES}
    count = len(held["label"][1])
    if not count or any(len(values) % count for _, values in held.values()):
        return [BAD]
    rows = [{} for _ in range(count)]
    for name, (kind, values) in held.items():
        size = len(values) // count
        is_packed = packed and kind == "bytes" and name in ROW_NAMES[2:]
        if is_packed and any(len(value) % 8 for value in values):
            return [BAD]
        for number, row in enumerate(rows):
            own = values[number * size :][:size]
            ids = np.frombuffer(b"".join(own), "<i8").tolist() if is_packed else None
            row[name] = (kind, own) if ids is None else ("int64", ids)
    return list(map(row_of, rows))


def check_many_rows_to_a_record(random, folder):
    packed = random.random() < 0.5
    data, records = whole_part(click_file(random, random.randint(1, 4), packed))
    decoded = BatchedLayout(TABLE, packed, ()).decode(Records(data))
    refused, expected = refused_groups(records, decoded, MAX_RECORD_ROWS), {}
    for at, payload in records:
        theirs = None if payload is None or at in refused else reference.parse(payload, ROW_NAMES)
        expected |= dict(enumerate(rows_of_batch(theirs, packed), at * MAX_RECORD_ROWS))
    assert_rows(decoded, expected)


def check_a_file_of_any_features(random, folder):
    """As `read_tfrecords` reads it. What it accepts, TensorFlow's parser must read alike."""
    content = any_file(random)
    (folder / "any").write_bytes(content)
    try:
        file = open_examples(Location.of(folder / "any"), None, Location.of(folder))
    except DataError:
        return
    records, end, _ = reference.frames(content, framing.MAX_RECORD_BYTES)
    specs = infer_specs([file])
    rows = [row for span in file.spans for row in file.read(span, specs).to_pylist()]
    assert end == len(content)
    for row, (_, payload) in zip(rows, records if specs else [], strict=True):
        theirs = reference.parse(payload).features
        ours = {name: v if isinstance(v, list) else [v] for name, v in row.items() if v is not None}
        for name in ours.keys() | theirs.keys():
            assert_same(ours.get(name, []), theirs.get(name, (None, []))[1])


def check_a_file_to_train_on(random, folder):
    """Detection and the scan give the rows, or a message."""
    content = click_file(random, random.choice((1, 1, 3)), random.random() < 0.2)
    path = folder / f"{random.getrandbits(64)}"
    path.write_bytes(content)
    keys = {"data.dense_columns": ["I1"], "data.sparse_columns": list(ROW_NAMES[2:])}
    keys |= {"data.encoded": False, "data.cache_dir": folder / "cache"}
    with suppress(DataError, ConfigError):
        source = source_of(path, keys, "tfrecord")
        labels = [
            reference.parse(one, ["label"]).features["label"] for _, one in records_of(content)
        ]
        expected = [float(label) for _, values in labels for label in values]
        assert source.read(0, source.rows).label.tolist() == expected
    for file in (path, *(folder / "cache").glob("*")):
        file.unlink()


CASES = {
    check_the_decoder: 1500,
    check_rows: 600,
    check_many_rows_to_a_record: 300,
    check_a_file_of_any_features: 300,
    check_a_file_to_train_on: 60,
}


@pytest.mark.parametrize("check", CASES, ids=lambda check: check.__name__.removeprefix("check_"))
def test_against_the_reference(tmp_path, check):
    end = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 0)) / len(CASES)
    for seed in takewhile(lambda seed: seed < CASES[check] or time.monotonic() < end, count()):
        try:
            check(Random(seed), tmp_path)
        except Exception as error:
            raise AssertionError(f"{check.__name__} failed with the seed {seed}") from error
    print(f"{check.__name__}: {seed + 1:,} cases")


def test_odd_encodings_keep_their_meaning_for_tensorflow():
    for seed in range(100):
        random = Random(seed)
        ids, tokens = some_values(random, "int64", 5), some_values(random, "bytes", 3)
        steps = [("bytes", [token]) for token in tokens]
        payload = OddWriter(random, 0.3).record({"a": ("int64", ids)}, {"b": steps})
        theirs = tf.train.SequenceExample.FromString(payload)
        assert theirs.context.feature["a"].int64_list.value == ids
        listed = theirs.feature_lists.feature_list["b"].feature
        assert [step.bytes_list.value[0] for step in listed] == tokens
        assert reference.parse(payload).features == {"a": ("int64", ids), "b": ("bytes", tokens)}


def test_the_bounds_checks_cover_wide_loads_and_kernels_without_a_runtime():
    data, values = np.frombuffer(bytes(63), np.uint8), np.zeros(63, np.int64)
    keys = feature_keys.keys_of(("eight_by",))
    for kernel, *arguments in (
        (framing.masked_crc, data, 0, 64),
        (feature_keys.is_key, data, 56, 64, keys.text, keys.offsets, 0),
        (feature_keys.is_key, data, -1, 7, keys.text, keys.offsets, 0),
        (fast_path._place_words, data, 0, 1, values, 0, 1),
        (wire.read_varints, data, 0, 2, values, 62),
    ):
        with pytest.raises(IndexError):
            kernel(*arguments)
