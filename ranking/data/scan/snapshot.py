"""Notices that files are replaced while a command reads them."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ranking.core.errors import DataError
from ranking.core.system.storage import REQUESTS_AT_ONCE, Location
from ranking.data.formats.columnar.npy_days import parts_of

SizeAndTime = tuple[int | None, int | None]  # None where the file is absent


@dataclass(frozen=True)
class FileSnapshot:
    """Check it on the machine that took it: another may have copies with other times."""

    by_file: dict[Location, SizeAndTime]

    @staticmethod
    def of(files: Iterable[Location]) -> "FileSnapshot":
        return FileSnapshot(_look_up([part for file in files for part in parts_of(file)]))

    def newer_than(self, time_ns: int) -> list[Location]:
        return [file for file, (_, written) in self.by_file.items() if (written or 0) > time_ns]

    def check_unchanged(self) -> None:
        for file, now in _look_up(list(self.by_file)).items():
            if now != self.by_file[file]:
                raise DataError(
                    f"{file} has changed since it was scanned, so the rows read from it cannot be "
                    "trusted.\nRestore it, or wait until it is complete, and run again."
                )


def size_and_time(file: Location) -> SizeAndTime:
    info = file.stored_in.info()
    return info.size, info.mtime_ns


def _look_up(files: list[Location]) -> dict[Location, SizeAndTime]:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return dict(zip(files, pool.map(size_and_time, files), strict=True))
