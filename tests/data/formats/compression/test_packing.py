"""Text comes out as UTF-8 with LF, however it was saved."""

import bz2
import gzip
import lzma

import pyarrow as pa
import pytest

from ranking import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.compression.packing import read_head, unpack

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
