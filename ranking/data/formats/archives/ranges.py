"""What both kinds of archive need to read a member by range: a file object, and an index."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from ranking.core.errors import ConfigError
from ranking.core.system.storage import Location

ReadRange = Callable[[int, int], bytes | np.ndarray]


def file_of(read: ReadRange, size: int, close: Callable[[], None] = lambda: None) -> pa.NativeFile:
    """`read` is given a start and a stop, within `size` and never equal."""
    return pa.PythonFile(_RangeFile(read, size, close), "r")


def part_of(file: Location, first: int, size: int) -> pa.NativeFile:
    stream = file.open()
    return file_of(
        lambda start, stop: stream.read_at(stop - start, first + start), size, stream.close
    )


def index_beside(sidecar: Location) -> Location:
    return sidecar.parent / f"{sidecar.name}.json"


def cached_index(
    source: object, sidecar: Location, make: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """What `make` returned, from the cache if it is there. `make` may write `sidecar` too."""
    file = index_beside(sidecar)
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(file.read_bytes())
        if sidecar.exists() or not stored["has_sidecar"]:
            return dict(stored)
    try:
        index = make()
        file.write_bytes(json.dumps(index | {"has_sidecar": sidecar.exists()}).encode())
    except OSError as error:
        raise ConfigError(
            f"cannot index {source} into {sidecar.parent}: {error}.\n"
            "If the cache is at fault, set data.cache_dir to a writable folder with room."
        ) from None
    return index


class _RangeFile:
    """As much of a file as Arrow asks for."""

    def __init__(self, read: ReadRange, size: int, close: Callable[[], None]) -> None:
        self._read, self._size, self._close = read, size, close
        self._position = 0
        self.closed = False

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("cannot seek before the start of the file")
        self._position = position
        return position

    def read(self, count: int) -> bytes | np.ndarray:
        start, stop = self._position, min(self._position + count, self._size)
        data = self._read(start, stop) if start < stop else b""
        self._position += len(data)
        return data

    def close(self) -> None:
        self.closed = True
        self._close()
