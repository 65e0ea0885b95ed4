import bz2
import gzip
import lzma
import os
import zlib
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ranking import ConfigError, DataError
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.text.decoder import TextLayout
from tests.support import logs
from tests.support.runs import job_of, source_of

SKIP = {"data.on_bad_rows": "skip"}


def assert_rows(decoded, rows, encoded=False, num_dense=13):
    labels, dense, tokens = logs.parse_rows(rows, num_dense, encoded, marks_missing=False)
    np.testing.assert_array_equal(decoded.label, labels)
    np.testing.assert_array_equal(decoded.dense, dense)
    np.testing.assert_array_equal(decoded.tokens, tokens.ravel())


def read_all(path, settings=None):
    source = source_of(path, settings)
    return source.read(0, source.rows)


@pytest.fixture(scope="module")
def many_rows():
    return logs.raw_rows(20_000)  # several scan pieces and gzip seek points


def _members(data):
    cuts = [0, 10, 700_001, 700_001, 3_000_000, len(data)]
    return b"".join(gzip.compress(data[a:b], 1) for a, b in pairwise(cuts))


PACKINGS = {
    "plain": bytes,
    "gzip": lambda data: gzip.compress(data, 6),
    "gzip, stored blocks": lambda data: gzip.compress(data, 0),
    "gzip, several members": _members,
    "gzip, padded": lambda data: gzip.compress(data, 1) + bytes(512),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bzip2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_any_range_of_a_raw_file_equals_the_reference(tmp_path, many_rows, packing):
    path = tmp_path / "day_0"
    path.write_bytes(PACKINGS[packing](logs.as_text(many_rows).encode()))
    source = source_of(path)
    assert source.rows == 20_000
    starts = [0, 511, 512, 2700, 19_300, *np.random.default_rng(0).integers(0, 19_000, 8)]
    for start in starts:
        assert_rows(source.read(start, start + 700), many_rows[start : start + 700])


def test_encoded_file_equals_the_reference(tmp_path):
    rows = logs.encoded_rows(700)
    assert_rows(read_all(logs.write_tsv(tmp_path / "a.tsv", rows)), rows, encoded=True)


NUMBERS = st.one_of(
    st.integers(-(2**70), 2**70).map(str),
    st.floats().map(repr),
    st.text("0123456789.-+eE", max_size=7),
    st.sampled_from(["", "NA", "null", "-3", str(2**31), "1e999", "1e-999", "0" * 30 + "7"]),
)
TOKENS = st.one_of(
    st.integers(0, 2**32 - 1).map("{:08x}".format),
    st.integers(-2, 10**19).map(str),
    st.text("0189abfFgN.-\x00\xe9", max_size=18),
    st.from_regex(r"[-+]?[0-9]{0,20}\.?[0-9]{0,5}([eE][-+]?[0-9]{1,2})?", fullmatch=True),
    st.sampled_from(["", "ffffffff", "1234e567", "260.0", "-1.0", "NaN", "TRUE", "false"]),
)
LABELS = st.sampled_from(["0", "1", "0", "1", "1.0", "0e0", "2", "-1", "", "x"])
LINES = st.one_of(
    st.tuples(LABELS, NUMBERS, NUMBERS, TOKENS, TOKENS).map(list),
    st.lists(st.sampled_from(["0", "1"]), min_size=1, max_size=7),
)


def _layout(encoded):
    columns = Columns(tuple("abcde"), 0, None, None, (1, 2), (3, 4))
    return TextLayout(columns, "\t", ".", 0, 0, encoded, (2**63 - 1,) * 2)


@settings(max_examples=400)
@given(st.lists(LINES, max_size=8), st.booleans(), st.sampled_from(["\n", "\r\n"]))
def test_any_cells_are_read_or_refused_as_by_the_reference(lines, encoded, end):
    def is_good(cells):
        return (
            len(cells) == 5
            and logs.parse_number(cells[0]) in (0, 1)
            and None not in [logs.parse_number(cell) for cell in cells[1:3]]
            and None not in [logs.parse_token(cell, encoded) for cell in cells[3:]]
        )

    data = np.frombuffer(logs.as_text(lines, end=end).encode("latin-1"), np.uint8)
    decoded = _layout(encoded).decode(data)
    bad = [number for number, cells in enumerate(lines) if any(cells) and not is_good(cells)]
    assert [fault.record for fault in decoded.faults] == bad
    if good := [cells for cells in lines if is_good(cells)]:
        assert_rows(decoded.rows, good, encoded, num_dense=2)
    assert len(decoded.rows) == len(good)


@settings(max_examples=400)
@given(st.lists(st.sampled_from(list(b'01a\t\t\t\n\r" .e-+\x00\xff')), max_size=60), st.booleans())
def test_any_bytes_stay_in_bounds_and_every_line_is_counted(values, encoded):
    data = bytes(values)
    decoded = _layout(encoded).decode(np.frombuffer(data, np.uint8))
    assert decoded.records == data.count(b"\n") + (not data.endswith(b"\n"))
    assert len(decoded.rows) + decoded.bad_rows <= decoded.records


def _damage(row, column, cell):
    return [*row[:column], cell, *row[column + 1 :]]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda row: _damage(row, 0, "-1"), "the label is '-1'; expected 0 or 1"),
        (lambda row: _damage(row, 0, ""), "the label is ''"),
        (lambda row: _damage(row, 3, "12x"), "column 3 is '12x'; expected a number"),
        (lambda row: row[:17], "the row has 17 columns; expected 40"),
        (lambda row: [*row, "x"], "the row has 41 columns; expected 40"),
    ],
)
@pytest.mark.parametrize("line", [1, 15_001, 20_000])
def test_a_bad_row_is_named_or_skipped(tmp_path, many_rows, damage, cause, line):
    before, after = many_rows[: line - 1], many_rows[line:]
    path = logs.write_tsv(tmp_path / "a.tsv", [*before, damage(many_rows[line - 1]), *after])
    with pytest.raises(DataError) as raised:
        source_of(path)
    assert f"{path}, line {line}: {cause}" in str(raised.value)
    assert "data.on_bad_rows=skip" in str(raised.value)
    source = source_of(path, SKIP)
    start = min(max(0, line - 100), 19_799)
    assert source.rows == 19_999
    assert_rows(source.read(start, start + 200), (before + after)[start : start + 200])


@pytest.mark.parametrize("weight", ["-0.5", "nan", "", "1e99"])
def test_a_weight_must_be_finite_and_not_negative(tmp_path, weight):
    rows = [[*row, "1"] for row in logs.raw_rows(9)]
    rows[4][-1] = weight
    with pytest.raises(DataError, match=f"line 5: the weight is '{weight}'"):
        source_of(logs.write_tsv(tmp_path / "a.tsv", rows), {"data.weight_column": 40})


def test_an_id_beyond_its_table_is_a_bad_row(tmp_path):
    rows = logs.encoded_rows(9)
    rows[6][20] = "100"
    with pytest.raises(DataError, match="line 7: column 20 has the id '100', beyond its table"):
        source_of(logs.write_tsv(tmp_path / "a.tsv", rows), {"features.vocab_sizes": 100})


@pytest.mark.parametrize("packing", ["gzip", "zstd", "bzip2"])
@pytest.mark.parametrize("size", [40, 200_000])
def test_a_cut_compressed_file_is_refused_even_when_skipping(tmp_path, many_rows, packing, size):
    path = tmp_path / "day_0"
    path.write_bytes(PACKINGS[packing](logs.as_text(many_rows).encode())[:size])
    with pytest.raises(DataError, match=r"day_0, .*byte \d+: .*cut short"):
        source_of(path, SKIP)


def test_a_flipped_byte_in_gzip_is_found(tmp_path, many_rows):
    data = bytearray(gzip.compress(logs.as_text(many_rows).encode(), 0))
    position = data.index(b"\t5\t", 3_000_000) + 1
    data[position] = ord("4")  # still a good row, so only the checksum can tell
    with pytest.raises(gzip.BadGzipFile):
        gzip.decompress(data)
    (tmp_path / "a.gz").write_bytes(data)
    with pytest.raises(DataError, match="the gzip data is damaged"):
        source_of(tmp_path / "a.gz")


def test_max_rows_stops_the_scan_before_later_damage(tmp_path, many_rows):
    text = logs.as_text([*many_rows[:600], ["bad"], *many_rows[600:]])
    (tmp_path / "day_0.gz").write_bytes(gzip.compress(text.encode(), 1)[:300_000])
    (tmp_path / "day_1.gz").write_bytes(b"\x1f\x8b\x08 never opened")
    assert_rows(read_all(tmp_path, {"data.max_rows": 600}), many_rows[:600])


def test_an_endless_line_is_refused_without_reading_it_all(tmp_path):
    packer = zlib.compressobj(1, wbits=31)
    parts = [logs.as_text(logs.raw_rows(5)).encode(), *[b"7" * 2**20] * 64]
    # Left without its end, which a scan that read on would report instead.
    (tmp_path / "a.gz").write_bytes(b"".join(map(packer.compress, parts)))
    with pytest.raises(DataError, match="line 6: the line is longer than the limit of 1 MiB"):
        source_of(tmp_path / "a.gz", SKIP)


@pytest.mark.parametrize("content", ["", "\n\n", logs.as_text([logs.header()])])
def test_an_empty_file_is_refused_or_passed_over(tmp_path, content):
    (tmp_path / "day_0").write_text(content)
    rows = logs.encoded_rows(5)
    logs.write_tsv(tmp_path / "day_1", rows)
    with pytest.raises(DataError, match="day_0: the file is empty"):
        source_of(tmp_path)
    assert_rows(read_all(tmp_path, SKIP), rows, encoded=True)
    for name in ("part-00000-c000.csv", "000000_0"):  # of a task that had no rows
        (tmp_path / "day_0").unlink(missing_ok=True)
        (tmp_path / name).write_text(content)
        assert_rows(read_all(tmp_path), rows, encoded=True)


def test_files_come_in_natural_order_and_markers_are_passed_over(tmp_path):
    rows = logs.raw_rows(33)
    for day in range(11):
        logs.write_tsv(tmp_path / f"day_{day}", rows[3 * day : 3 * day + 3])
    for name in ("_SUCCESS", "README.md", ".day_0.crc"):
        (tmp_path / name).write_text("not rows")
    for path in (tmp_path, tmp_path / "day_*", f"file://{tmp_path}"):
        assert_rows(read_all(path), rows)
    assert_rows(read_all([tmp_path / "day_2", tmp_path / "day_0"]), rows[6:9] + rows[:3])
    with pytest.raises(ConfigError, match=r"data\.train: no data file matches"):
        source_of(tmp_path / "week_*")


def test_the_scan_is_cached_until_the_file_changes(tmp_path):
    rows, cache = logs.raw_rows(50), tmp_path / "cache"
    path, settings = logs.write_tsv(tmp_path / "a.tsv", rows), {"data.cache_dir": cache}
    source_of(path, settings)
    (entry,) = cache.iterdir()
    written = entry.stat().st_ino
    assert source_of(path, settings).rows == 50
    assert entry.stat().st_ino == written

    entry.write_bytes(entry.read_bytes()[:100])
    assert_rows(read_all(path, settings), rows)
    assert source_of(logs.write_tsv(path, rows[:20]), settings).rows == 20
    assert sorted(os.listdir(tmp_path)) == ["a.tsv", "cache"]


def test_a_file_that_changes_after_the_scan_is_not_misread(tmp_path):
    rows = logs.raw_rows(50)
    source = source_of(logs.write_tsv(tmp_path / "a.tsv", rows))
    logs.write_tsv(tmp_path / "a.tsv", rows[:30])
    with pytest.raises(DataError, match="has changed since it was scanned"):
        source.read(0, 50)


def test_the_numbers_of_features_come_from_the_config(tmp_path):
    rows = logs.raw_rows(40, num_dense=2, num_sparse=3)
    path = logs.write_tsv(tmp_path / "a.tsv", rows)
    with pytest.raises(DataError, match=r"6 columns.*features\.num_dense"):
        source_of(path)
    decoded = read_all(path, {"features.num_dense": 2, "features.num_sparse": 3})
    assert_rows(decoded, rows, num_dense=2)


def test_raw_and_encoded_files_are_not_mixed(tmp_path):
    data = {
        "data.format": "tsv",
        "data.train": logs.write_tsv(tmp_path / "a.tsv", logs.raw_rows(20)),
        "data.eval": logs.write_tsv(tmp_path / "b.tsv", logs.encoded_rows(20)),
    }
    with pytest.raises(DataError, match=r"(?s)b\.tsv.*Give the raw rows"):
        job_of(data)


def test_tokens_that_could_be_hex_or_decimal_need_a_word(tmp_path):
    path = logs.write_tsv(tmp_path / "a.tsv", [["1", *["0"] * 13, *["12345678"] * 26]])
    with pytest.raises(DataError, match=r"data\.encoded=false"):
        source_of(path)
    assert read_all(path, {"data.encoded": False}).tokens[0] == 0x12345678
    assert read_all(path, {"data.encoded": True}).tokens[0] == 12345678
