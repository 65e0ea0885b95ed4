"""Any range of a gzip file, read from its seek points, is that range of its text."""

import gzip
import io
import zlib

import numpy as np
import pytest

from ranking.data.formats.compression import gzip_index, gzip_range
from ranking.data.formats.compression.gzip_index import DamagedGzipError, inflate_all

TEXT = np.random.default_rng(0).integers(0, 999, 20_000).astype("S4").tobytes()


def in_small_blocks(text):
    packer = zlib.compressobj(6, wbits=31, memLevel=1)
    return packer.compress(text) + packer.flush()


def in_members(size, pack):
    return b"".join(pack(TEXT[start : start + size]) for start in range(0, len(TEXT), size))


def indexed(packed):
    """The seek points, and a function that reads a range of this file or of a changed one."""
    windows, points = io.BytesIO(), []
    assert b"".join(inflate_all(io.BytesIO(packed), windows, points)) == TEXT

    def read(start, stop, file=packed):
        found = gzip_range.inflate_range(io.BytesIO(file), windows, np.array(points), start, stop)
        return found.tobytes()

    return points, read


def test_a_read_starts_at_any_bit(monkeypatch):
    monkeypatch.setattr(gzip_index, "_SEEK_SPACING", 1)
    points, read = indexed(in_small_blocks(TEXT))
    assert {unread_bits for _, _, unread_bits, _, _ in points} == set(range(8))
    for offset, *_ in points:
        assert read(offset, len(TEXT)) == TEXT[offset:]
        with pytest.raises(DamagedGzipError, match="ends early"):
            read(offset, len(TEXT) + 1)


@pytest.mark.parametrize("read_bytes", [7, 1 << 20])
@pytest.mark.parametrize(
    "packed",
    [
        in_small_blocks(TEXT) + bytes(512),
        in_members(3001, in_small_blocks),
        in_members(3001, lambda text: gzip.compress(text, 0)),
        in_members(3001, lambda text: gzip.compress(text) + gzip.compress(b"")),
        in_members(37, gzip.compress),
    ],
    ids=["padded", "members", "stored members", "empty members", "tiny members"],
)
def test_a_read_crosses_members_and_passes_the_last_point(monkeypatch, packed, read_bytes):
    monkeypatch.setattr(gzip_index, "_SEEK_SPACING", 5000)
    monkeypatch.setattr(gzip_range, "_READ_BYTES", read_bytes)
    _, read = indexed(packed)
    ranges = np.sort(np.random.default_rng(1).integers(0, len(TEXT), (40, 2))).tolist()
    for start, stop in [*ranges, (0, 3001), (3001, 3002), (len(TEXT) - 1, len(TEXT))]:
        assert read(start, stop) == TEXT[start:stop]


@pytest.mark.parametrize("member_bytes", [len(TEXT), 3001])
def test_damage_after_the_scan_is_an_error(member_bytes):
    packed = in_members(member_bytes, in_small_blocks)
    _, read = indexed(packed)
    cut_short, invalid_block = packed[: len(packed) // 2], packed[:10] + b"\xff" + packed[11:]
    for damaged in (cut_short, invalid_block):
        with pytest.raises(DamagedGzipError, match=r"byte \d+: the gzip data"):
            read(0, len(TEXT), damaged)
