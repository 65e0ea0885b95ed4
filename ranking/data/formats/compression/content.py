"""A file's bytes, unpacked: read through once by the scan, and then by range."""

import shutil
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from ranking.core.errors import ConfigError, DataError
from ranking.core.system.storage import Location
from ranking.data.formats.byte_ranges import read_ranges
from ranking.data.formats.compression.gzip_index import DamagedGzipError, inflate_all
from ranking.data.formats.compression.gzip_range import inflate_range
from ranking.data.formats.compression.packing import Packing, damaged, unpack

_READ_BYTES = 1 << 20
_EXPECTED_COMPRESSION = 4


@dataclass(frozen=True)
class Content:
    """`sidecar`, in the cache, holds gzip's seek windows, or a copy of what cannot be sought."""

    file: Location
    packing: Packing
    sidecar: Location

    def is_ready(self) -> bool:
        return self.packing == Packing() or self.sidecar.exists()

    def blocks(self, seek_points: list[list[int]], whole: bool) -> Generator[bytes, None, None]:
        """`whole` says that the caller means to read to the end."""
        if self.packing == Packing():
            yield from unpack(self.file, self.packing, 4 * _READ_BYTES)
        elif self.packing == Packing("gzip"):
            with self.file.open() as file, writing_sidecar(self.sidecar, 0, whole) as windows:
                try:
                    yield from inflate_all(file, windows, seek_points)
                except DamagedGzipError as error:
                    raise damaged(self.file, error) from None
        else:
            growth = _EXPECTED_COMPRESSION if self.packing.compression else 1
            expected_bytes = growth * self.file.info().size if whole else 0
            with writing_sidecar(self.sidecar, expected_bytes, whole) as copy:
                for block in unpack(self.file, self.packing, _READ_BYTES):
                    copy.write(block)
                    yield block

    def read(self, start: int, stop: int, seek_points: np.ndarray) -> np.ndarray:
        if self.packing == Packing("gzip"):
            with self.file.open() as file, self.sidecar.open() as windows:
                try:
                    return inflate_range(file, windows, seek_points, start, stop)
                except DamagedGzipError as error:
                    raise damaged(self.file, error) from None
        file = self.file if self.packing == Packing() else self.sidecar
        return read_ranges(file, [range(start, stop)])[0]


@contextmanager
def writing_sidecar(
    sidecar: Location, expected_bytes: int = 0, whole: bool = True
) -> Iterator[BinaryIO]:
    """The file appears when the block ends, or when the generator around it is closed early.

    Unless the data is wanted `whole`, it also outlasts damage, which may lie past the wanted rows.
    """
    endings = (GeneratorExit,) if whole else (GeneratorExit, DataError)
    draft = sidecar.draft()
    if sidecar.is_local and (free := shutil.disk_usage(sidecar.parent.path).free) < expected_bytes:
        raise ConfigError(
            f"unpacking the data needs about {expected_bytes / 2**30:.1f} GiB, and "
            f"{sidecar.parent} has {free / 2**30:.1f} GiB free. "
            "Set data.cache_dir to a larger disk."
        )
    try:
        with draft.filesystem.open_output_stream(draft.path, compression=None) as stream:
            try:
                yield stream
            except endings:
                stream.close()
                draft.move_to(sidecar)
                raise
        draft.move_to(sidecar)
    finally:
        draft.delete()
