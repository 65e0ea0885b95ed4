"""Random access to gzip files, through zlib's own C interface.

Python's `zlib` cannot stop or start at a deflate block. The libraries that can keep every 32 KiB
window in memory, which is gigabytes for one day of the logs, in every task. Here the windows stay
in a file, and a read fetches one. Reads then go through ISA-L, which is about three times as fast.
"""

import ctypes
import ctypes.util
import functools
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from ranking.data.formats.compression.deflate_entry import inflate_within_member

_SEEK_SPACING = 512 << 10
_INPUT_BYTES = 256 << 10
_OUTPUT_BYTES = 1 << 20
_WINDOW_BYTES = 32 << 10
_GZIP, _RAW = 31, -15
_AT_BLOCK_END, _IN_LAST_BLOCK = 128, 64
_STREAM_END, _NO_PROGRESS = 1, -5


class DamagedGzipError(Exception):
    pass


class _ZStream(ctypes.Structure):
    _fields_ = (
        *(("next_in", ctypes.c_void_p), ("avail_in", ctypes.c_uint), ("total_in", ctypes.c_ulong)),
        *(("next_out", ctypes.c_void_p), ("avail_out", ctypes.c_uint)),
        *(("total_out", ctypes.c_ulong), ("msg", ctypes.c_char_p)),
        *((name, ctypes.c_void_p) for name in ("state", "zalloc", "zfree", "opaque")),
        *(("data_type", ctypes.c_int), ("adler", ctypes.c_ulong), ("reserved", ctypes.c_ulong)),
    )


@functools.cache
def _zlib() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libz.so.1")
    except OSError:
        return ctypes.CDLL(ctypes.util.find_library("z"))


class _Inflater:
    """Inflates from the file's position, across the members of a gzip file."""

    def __init__(self, file: BinaryIO, mode: int) -> None:
        self._file, self._mode = file, mode
        self._input = np.empty(0, np.uint8)  # keeps alive what zlib points at
        self._between_members = False
        self.stream = _ZStream()
        self.call("inflateInit2_", mode, b"1", ctypes.sizeof(_ZStream))

    def __del__(self) -> None:
        self.call("inflateEnd")

    def call(self, name: str, *arguments: object) -> int:
        return int(getattr(_zlib(), name)(ctypes.byref(self.stream), *arguments))

    @property
    def position(self) -> int:
        return int(self._file.tell() - self.stream.avail_in)

    def window(self) -> bytes:
        window, size = ctypes.create_string_buffer(_WINDOW_BYTES), ctypes.c_uint()
        self.call("inflateGetDictionary", window, ctypes.byref(size))
        return window.raw[: size.value]

    def inflate(self, output: np.ndarray, flush: int) -> int | None:
        """Fills the start of `output` and says how far; None at the end of the file."""
        if self._between_members and not self._next_member():
            return None
        has_input = self._fill()
        self.stream.next_out, self.stream.avail_out = output.ctypes.data, min(len(output), 1 << 30)
        room = self.stream.avail_out
        status = self.call("inflate", flush)
        if status == _NO_PROGRESS and not has_input:
            raise DamagedGzipError(f"byte {self.position}: the gzip data is cut short")
        if status not in (0, _STREAM_END, _NO_PROGRESS):
            cause = (self.stream.msg or b"unknown error").decode()
            raise DamagedGzipError(f"byte {self.position}: the gzip data is damaged ({cause})")
        self._between_members = status == _STREAM_END
        return int(room - self.stream.avail_out)

    def _fill(self) -> bool:
        if not self.stream.avail_in:
            self._input = np.frombuffer(self._file.read(_INPUT_BYTES), np.uint8)
            self.stream.next_in, self.stream.avail_in = self._input.ctypes.data, len(self._input)
        return bool(self.stream.avail_in)

    def _next_member(self) -> bool:
        if self._mode == _RAW:  # which leaves the member's checksum and size unread
            self._file.seek(self.position + 8)
            self.stream.avail_in = 0
        self._mode, self._between_members = _GZIP, False
        self.call("inflateReset2", _GZIP)
        while self._fill() and not self._input[-self.stream.avail_in :].any():
            self.stream.avail_in = 0  # some tools pad the file with zeros
        return bool(self.stream.avail_in)


def inflate_all(file: BinaryIO, windows: BinaryIO, points: list[list[int]]) -> Iterator[bytes]:
    """Yields the content, checked, and appends seek points as it goes.

    A point is [content offset, file offset, unread bits, window offset, window size].
    """
    inflater = _Inflater(file, _GZIP)
    output = np.empty(_OUTPUT_BYTES, np.uint8)
    offset = 0
    while (size := inflater.inflate(output, zlib.Z_BLOCK)) is not None:
        offset += size
        state = inflater.stream.data_type
        can_seek = state & (_AT_BLOCK_END | _IN_LAST_BLOCK) == _AT_BLOCK_END
        if can_seek and (not points or offset - points[-1][0] >= _SEEK_SPACING):
            window = zlib.compress(inflater.window(), 1)
            points.append([offset, inflater.position, state & 7, windows.tell(), len(window)])
            windows.write(window)
        yield output[:size].tobytes()


def inflate_range(
    file: BinaryIO, windows: BinaryIO, points: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """Bytes `start` to `stop` of the content."""
    point = points[np.searchsorted(points[:, 0], start, "right") - 1]
    offset, position, bits, window_offset, window_size = point.tolist()
    windows.seek(window_offset)
    packed_window = windows.read(window_size)
    after = np.searchsorted(points[:, 0], stop)
    most = points[after, 1] - position if after < len(points) else stop - offset + _INPUT_BYTES
    file.seek(position - bool(bits))
    content = inflate_within_member(file.read(int(most) + 1), bits, packed_window, stop - offset)
    if content is not None:
        return np.frombuffer(content, np.uint8)[start - offset :]

    # zlib goes on into the next member, and says where any damage is.
    inflater = _Inflater(file, _RAW)
    file.seek(position - bool(bits))
    if bits:
        inflater.call("inflatePrime", bits, file.read(1)[0] >> (8 - bits))
    window = zlib.decompress(packed_window)
    inflater.call("inflateSetDictionary", window, len(window))
    output = np.empty(stop - offset, np.uint8)
    filled = 0
    while filled < len(output):
        size = inflater.inflate(output[filled:], zlib.Z_NO_FLUSH)
        if size is None:
            raise DamagedGzipError(f"byte {inflater.position}: the gzip data ends early")
        filled += size
    return output[start - offset :]
