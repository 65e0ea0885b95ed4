"""Notices that files are replaced while a command reads them."""

from collections.abc import Iterable
from dataclasses import dataclass

from ranking.core.errors import DataError
from ranking.core.system.storage import Location, at_once, looked_up
from ranking.data.formats.columnar.npy_days import parts_of

SizeAndTime = tuple[int | None, int | None]  # None where the file is absent


@dataclass(frozen=True)
class FileSnapshot:
    """Check it on the machine that took it: another may have copies with other times."""

    by_file: dict[Location, SizeAndTime]

    @staticmethod
    def of(files: Iterable[Location]) -> "FileSnapshot":
        """Of a file that was `looked_up`, as it was then."""
        parts = [part for file in files for part in parts_of(file)]
        return FileSnapshot(dict(zip(parts, at_once(size_and_time, parts), strict=True)))

    def newer_than(self, time_ns: int) -> list[Location]:
        return [file for file, (_, written) in self.by_file.items() if (written or 0) > time_ns]

    def check_unchanged(self) -> None:
        found = at_once(size_and_time, looked_up([file.stored_in for file in self.by_file]))
        for (file, then), now in zip(self.by_file.items(), found, strict=True):
            if now != then:
                raise DataError(
                    f"{file} has changed since it was scanned, so the rows read from it cannot be "
                    "trusted.\nRestore it, or wait until it is complete, and run again."
                )


def size_and_time(file: Location) -> SizeAndTime:
    info = file.stored_in.info()
    return info.size, info.mtime_ns
