"""Finds a gzip file's seek points, through zlib's own C interface.

Python's `zlib` cannot stop at a deflate block. rapidgzip and indexed_gzip can, but each reader must
load their whole index, which is gigabytes for one day of the logs. Here the 32 KiB windows stay in
a file, and a read fetches one.
"""

import ctypes
import ctypes.util
import functools
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

_SEEK_SPACING = 512 << 10
_INPUT_BYTES = 256 << 10
_OUTPUT_BYTES = 1 << 20
_WINDOW_BYTES = 32 << 10
_GZIP_FORMAT = 31
_AT_BLOCK_END, _IN_LAST_BLOCK = 128, 64
_STREAM_END, _NO_PROGRESS = 1, -5


class DamagedGzipError(Exception):
    pass


class _ZStream(ctypes.Structure):
    _fields_ = (
        ("next_in", ctypes.c_void_p),
        ("avail_in", ctypes.c_uint),
        ("total_in", ctypes.c_ulong),
        ("next_out", ctypes.c_void_p),
        ("avail_out", ctypes.c_uint),
        ("total_out", ctypes.c_ulong),
        ("msg", ctypes.c_char_p),
        ("state", ctypes.c_void_p),
        ("zalloc", ctypes.c_void_p),
        ("zfree", ctypes.c_void_p),
        ("opaque", ctypes.c_void_p),
        ("data_type", ctypes.c_int),
        ("adler", ctypes.c_ulong),
        ("reserved", ctypes.c_ulong),
    )


@functools.cache
def _zlib() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libz.so.1")
    except OSError:
        return ctypes.CDLL(ctypes.util.find_library("z"))


class _Inflater:
    """Inflates from the file's position, across the members of a gzip file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._input = np.empty(0, np.uint8)  # keeps alive what zlib points at
        self._between_members = False
        self.stream = _ZStream()
        self.call("inflateInit2_", _GZIP_FORMAT, b"1", ctypes.sizeof(_ZStream))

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

    def inflate(self, output: np.ndarray) -> int | None:
        """Fills `output` up to the end of a block, and says how far; None at the file's end."""
        if self._between_members and not self._next_member():
            return None
        has_input = self._fill()
        self.stream.next_out, self.stream.avail_out = output.ctypes.data, len(output)
        status = self.call("inflate", zlib.Z_BLOCK)
        if status == _NO_PROGRESS and not has_input:
            raise DamagedGzipError(f"byte {self.position}: the gzip data is cut short")
        if status not in (0, _STREAM_END, _NO_PROGRESS):
            cause = (self.stream.msg or b"unknown error").decode()
            raise DamagedGzipError(f"byte {self.position}: the gzip data is damaged ({cause})")
        self._between_members = status == _STREAM_END
        return int(len(output) - self.stream.avail_out)

    def _fill(self) -> bool:
        if not self.stream.avail_in:
            self._input = np.frombuffer(self._file.read(_INPUT_BYTES), np.uint8)
            self.stream.next_in, self.stream.avail_in = self._input.ctypes.data, len(self._input)
        return bool(self.stream.avail_in)

    def _next_member(self) -> bool:
        self._between_members = False
        self.call("inflateReset")
        while self._fill() and not self._input[-self.stream.avail_in :].any():
            self.stream.avail_in = 0  # some tools pad the file with zeros
        return bool(self.stream.avail_in)


def inflate_all(file: BinaryIO, windows: BinaryIO, points: list[list[int]]) -> Iterator[bytes]:
    """Yields the content, checked, and appends seek points as it goes.

    A point is [content offset, file offset, unread bits, window offset, window size].
    """
    inflater = _Inflater(file)
    output = np.empty(_OUTPUT_BYTES, np.uint8)
    offset = 0
    while (size := inflater.inflate(output)) is not None:
        offset += size
        state = inflater.stream.data_type
        can_seek = state & (_AT_BLOCK_END | _IN_LAST_BLOCK) == _AT_BLOCK_END
        if can_seek and (not points or offset - points[-1][0] >= _SEEK_SPACING):
            window = zlib.compress(inflater.window(), 1)
            points.append([offset, inflater.position, state & 7, windows.tell(), len(window)])
            windows.write(window)
        yield output[:size].tobytes()
