"""Folders whose files are not their rows: a log says which files count, or changes their rows."""

import re
from collections.abc import Collection
from contextlib import suppress

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.scan import delta

# The folder by which each is known, and the name of some file in that.
_OTHER_TABLES = {
    ".hoodie": ("a Hudi table", r".*"),
    "metadata": ("an Iceberg table", r".*\.metadata\.json(\.gz)?|version-hint\.text"),
    "snapshot": ("a Paimon table", r"snapshot-\d+"),
    "_versions": ("a Lance data set", r"\d+\.manifest"),
}
_HIVE_ACID = re.compile(r"(base_\d{7,}|(delete_)?delta_\d{7,}_\d{7,})(_v?\d+)*")


class TableFolders:
    """Looks at each folder once."""

    def __init__(self, cache: Location) -> None:
        self._cache = cache
        self._files: dict[Location, set[Location] | None] = {}

    @property
    def has_met_delta(self) -> bool:
        return any(files is not None for files in self._files.values())

    def current_files(
        self, folder: Location, names: Collection[str] | None = None
    ) -> set[Location] | None:
        """Of the Delta table that the folder is or lies in, if any. Other tables are refused.

        `names` are of what it holds, where the caller has listed it.
        """
        if folder not in self._files:
            self._files[folder] = self._look_at(folder, names)
        return self._files[folder]

    def _look_at(self, folder: Location, names: Collection[str] | None) -> set[Location] | None:
        def names_in(mark: str) -> list[str]:
            with suppress(OSError):  # a folder above the data may be closed to this user
                if names is None or mark in names:
                    return [child.name for child in (folder / mark).children()]
            return []

        if names_in(delta.LOG) or delta.LOG in (names or ()):
            return set(delta.current_files(folder, self._cache))
        for mark, (kind, file_name) in _OTHER_TABLES.items():
            if any(re.fullmatch(file_name, name) for name in names_in(mark)):
                raise _refusal(folder, kind)
        if _HIVE_ACID.fullmatch(folder.name):
            raise _refusal(folder.parent, "a Hive ACID table")
        is_top = folder.parent.path in ("", folder.path)
        return None if is_top else self.current_files(folder.parent)


def _refusal(folder: Location, kind: str) -> DataError:
    return DataError(
        f"{folder} is {kind}, whose files also hold deleted and replaced rows. "
        f"Of such formats, only Delta is read here.\n{delta.EXPORT}."
    )
