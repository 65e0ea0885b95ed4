"""Notices that files are replaced while a command reads them."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.columnar.npy_days import parts_of

_REQUESTS_AT_ONCE = 32


@dataclass(frozen=True)
class Stamps:
    """Compare them on the machine that took them: another may have a copy with other times."""

    by_file: dict[Location, tuple[int | None, ...]]

    @staticmethod
    def of(files: Iterable[Location]) -> "Stamps":
        return Stamps(_stamps([part for file in files for part in parts_of(file)]))

    def newer_than(self, time_ns: int) -> list[Location]:
        return [file for file, (_, written) in self.by_file.items() if (written or 0) > time_ns]

    def check(self) -> None:
        for file, stamp in _stamps(list(self.by_file)).items():
            if stamp != self.by_file[file]:
                raise DataError(
                    f"{file} has changed since it was scanned, so the rows read from it cannot be "
                    "trusted.\nRestore it, or wait until it is complete, and run again."
                )


def _stamps(files: list[Location]) -> dict[Location, tuple[int | None, ...]]:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return dict(zip(files, pool.map(_stamp, files), strict=True))


def _stamp(file: Location) -> tuple[int | None, ...]:
    info = file.info()
    return info.size, info.mtime_ns
