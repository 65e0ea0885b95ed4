"""MLPerf keeps a day's rows in three files, which are found by their names."""

import re
from dataclasses import dataclass

from ranking.core.system.storage import Location

_PART = re.compile(r"(.*[-_.])?(dense\.npy|labels\.npy|sparse\.npy|sparse_multi_hot\.npz)")
_ONE_HOT, _MULTI_HOT = "sparse.npy", "sparse_multi_hot.npz"


@dataclass(frozen=True)
class Day:
    """The files need not exist."""

    labels: Location
    dense: Location
    sparse: Location


def day_of(file: Location) -> Day | None:
    """None if the name is not a day's. Of two sparse files, the multi-hot one is preferred."""
    match = _PART.fullmatch(file.name)
    if not match:
        return None
    labels, dense, one_hot, multi_hot = (
        file.parent / f"{match[1] or ''}{part}"
        for part in ("labels.npy", "dense.npy", _ONE_HOT, _MULTI_HOT)
    )
    if file in (one_hot, multi_hot):
        return Day(labels, dense, file)
    return Day(labels, dense, multi_hot if multi_hot.exists() else one_hot)


def parts_of(file: Location) -> list[Location]:
    """Every file that the rows of this one are read from."""
    day = day_of(file)
    return [day.labels, day.dense, day.sparse] if day else [file]


def one_file_a_day(files: list[Location]) -> list[Location]:
    """Puts each day's sparse file for all of its files, and leaves other files as they are."""
    kept: list[Location] = []
    places: dict[Location, int] = {}
    for file in files:
        day = day_of(file)
        if day is None:
            kept.append(file)
        elif day.labels not in places:
            places[day.labels] = len(kept)
            kept.append(day.sparse if day.sparse.exists() else file)
        elif file == day.sparse:
            place = places[day.labels]
            if kept[place] not in files or file.name.endswith(_MULTI_HOT):
                kept[place] = file
    return kept
