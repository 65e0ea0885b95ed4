"""Text comes out as UTF-8 with LF, however it was saved."""

import bz2
import gzip
import lzma
import struct
import zlib

import pyarrow as pa
import pytest

from ranking import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.compression.packing import Packing, read_head, unpack
from ranking.data.formats.tfrecord.example_file import infer_specs, open_examples
from tests.support import logs
from tests.support.runs import source_of
from tests.support.tables import assert_rows

TEXT = "1,café,😀,日本\n" * 300
COMPRESS = {
    None: bytes,
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def saved(folder, data):
    (folder / "a").write_bytes(data)
    return Location.of(folder / "a")


@pytest.mark.parametrize("compression", COMPRESS)
@pytest.mark.parametrize("codec", ["utf-8", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r"])
def test_characters_outlast_the_cuts_between_blocks(tmp_path, compression, codec, line_end):
    text = "label,first,second,third,and the fourth\n" + TEXT
    file = saved(tmp_path, COMPRESS[compression](text.replace("\n", line_end).encode(codec)))
    head, packing = read_head(file, lambda head: False)
    assert packing.compression == compression
    assert head == b"".join(unpack(file, packing, 101)) == text.encode()


@pytest.mark.parametrize("end", [b"1", b"\x3d\xd8", b"\x00\xdc1\x00"])
def test_utf16_that_is_cut_or_invalid_is_an_error(tmp_path, end):
    file = saved(tmp_path, (TEXT * 300).encode("utf-16") + end)
    _, packing = read_head(file, lambda head: False)
    with pytest.raises(DataError, match=r"near byte \d+: the UTF-16 data is cut short or damaged"):
        list(unpack(file, packing, 1 << 20))


def test_a_known_binary_format_is_left_as_it_is(tmp_path):
    data = b"\x1f\x8b\x08\r" * 20
    head, packing = read_head(saved(tmp_path, data), lambda head: True)
    assert (head, str(packing), packing.bare_returns) == (data, "", False)


def test_zstd_with_skippable_frames(tmp_path):
    frames = [COMPRESS["zstd"](TEXT.encode())] * 3
    skipped = (b"\x50\x2a\x4d\x18" + struct.pack("<II", 4, len(frame)) for frame in frames)
    file = saved(tmp_path, b"".join(map(bytes.__add__, skipped, frames)))  # as pzstd writes
    head, packing = read_head(file, lambda head: False)
    assert head == b"".join(unpack(file, packing, 101)) == 3 * TEXT.encode()


@pytest.mark.parametrize("level", [0, 2, 6, 9])
@pytest.mark.parametrize("text", ["", TEXT, 99 * TEXT], ids=["empty", "short", "long"])
def test_zlib(tmp_path, level, text):
    file = saved(tmp_path, zlib.compress(text.encode(), level))
    head, packing = read_head(file, lambda head: False)
    assert head == b"".join(unpack(file, packing, 1 << 20)) == text.encode()


@pytest.mark.parametrize("start", ["x^", "x^2,y\n", "x^K", "x\x01label\x01", "80,", "HK,"])
@pytest.mark.parametrize("rest", ["", TEXT], ids=["alone", "rows"])
def test_text_that_starts_as_zlib_does_is_text(tmp_path, start, rest):
    data = (start + rest).encode()
    assert read_head(saved(tmp_path, data), lambda head: False) == (data, Packing())


def test_tensorflows_zlib_records(tmp_path):
    rows = logs.encoded_rows(300)
    path = logs.write_tfrecord(tmp_path / "a", map(logs.garden_record, rows), "ZLIB")
    assert_rows(source_of(path, format="auto").read(0, 300), rows, encoded=True)
    examples = open_examples(Location.of(path), None, Location.of(tmp_path / "cache"))
    table = examples.read(examples.spans[0], infer_specs([examples]))
    assert table["label"].to_pylist() == [int(row[0]) for row in rows]
    path.write_bytes(path.read_bytes()[:-999])
    with pytest.raises(DataError, match="the zlib data is cut short or damaged"):
        source_of(path, format="auto")
