"""Finds the column that a user names in a scanned file, whether or not the model uses it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ranking.core.errors import ConfigError, DataError
from ranking.core.features import offsets_of
from ranking.data.formats.columns.folder_columns import folder_columns
from ranking.data.formats.columns.roles import Column, Columns, listed, numbered_columns
from ranking.data.scan.indexed_file import IndexedFile
from ranking.data.scan.scan import Scan

_CRITEO = numbered_columns(13, 26).feature_names


@dataclass(frozen=True)
class Place:
    """Where a file has a value for each row."""

    name: str
    column: int | None  # None: it is the `constant` in a folder's name
    items: range | None = None  # where the column is a list that holds several features
    constant: str = ""

    @property
    def where(self) -> object:
        """The same under any name."""
        return self.name if self.column is None else (self.column, self.items)


def id_name(scan: Scan) -> str | None:
    """None if the files have no id column. One without a heading is called `id`."""
    lacking = [file for file in scan.files if file.reader.detected.columns.id is None]
    if len(lacking) == len(scan.files):
        return None
    if lacking:
        raise DataError(
            f"{lacking[0].file} has no id column, while other files have.\nPredict them separately."
        )
    place = id_place(scan.files[0])
    return "id" if place.name in ("", f"column {place.column}") else place.name


def id_place(file: IndexedFile) -> Place:
    columns = file.reader.detected.columns
    assert columns.id is not None
    return Place(columns.names[columns.id], columns.id)


def feature_places(columns: Columns, num_dense: int, bag_sizes: Sequence[int]) -> list[Place]:
    """The dense features, and then the sparse ones. Without headings they are I1... and C1..."""
    widths = dict(zip(columns.dense, columns.widths(num_dense), strict=True))
    places = [
        _item(columns, at, index, range(index, index + 1))
        if widths[at] > 1
        else _whole(columns, at)
        for at, index in columns.dense_places(num_dense)
    ]
    if len(columns.sparse) == len(bag_sizes):
        places += [_whole(columns, at) for at in columns.sparse]
    else:
        edges, (at,) = offsets_of(tuple(bag_sizes)).tolist(), columns.sparse
        places += [_item(columns, at, n, range(*edges[n : n + 2])) for n in range(len(bag_sizes))]
    if columns.is_named:
        return places
    names = numbered_columns(num_dense, len(bag_sizes)).feature_names
    if criteo := criteo_names(columns):
        names = tuple(criteo[at] for at in (*columns.dense, *columns.sparse))
    return [replace(place, name=name) for place, name in zip(places, names, strict=True)]


def _whole(columns: Columns, at: int) -> Place:
    return Place(columns.names[at], at)


def _item(columns: Columns, at: int, index: int, items: range) -> Place:
    return Place(f"{columns.names[at]}[{index}]", at, items)


def criteo_names(columns: Columns) -> dict[int, str]:
    """By position, where the features are only some of Criteo's columns."""
    positions = sorted((*columns.dense, *columns.sparse, *columns.without_role))
    if columns.is_named or not columns.without_role or len(positions) != len(_CRITEO):
        return {}
    return dict(zip(positions, _CRITEO, strict=True))


@dataclass(frozen=True)
class ColumnFinder:
    trained: Columns  # of the training files, whose names stand in where a file has none
    is_prepared: bool = False  # then they alone count, as a shard's own are numbered anew

    def find(self, file: IndexedFile, column: Column, key: str) -> Place:
        columns, places = file.reader.detected.columns, self.places(file)
        counted, name = self.trained if self.is_prepared else columns, column
        if isinstance(column, int) and counted.is_ordered and column < len(counted.names):
            if not self.is_prepared:
                return _whole(columns, column)
            name = counted.names[column]
        found = named(places, name)
        if len({place.where for place in found}) == 1:
            return found[0]
        names = listed([place.name for place in places if not place.name.startswith("column ")])
        remedy = f"It has: {names}."
        if self.is_prepared:
            remedy = f"Prepared data keeps only: {names}. For others, give the raw rows as input."
        elif found or not columns.is_named:
            remedy = f"Give a position from 0 to {len(columns.names) - 1}, or one of: {names}."
        many = "several columns" if found else "no column"
        raise ConfigError(f"{key}: {file.file} has {many} {column!r}.\n{remedy}")

    def feature_names(self, file: IndexedFile) -> list[str]:
        """Distinct, even where headings are not."""
        columns = file.reader.detected.columns
        is_own = columns.is_named and not self.is_prepared
        places = _features(file, columns if is_own else self.trained)
        counts = Counter(place.name for place in places)
        return [p.name if counts[p.name] == 1 else f"column {p.column}" for p in places]

    def places(self, file: IndexedFile) -> list[Place]:
        """Under every name that they answer to."""
        columns = file.reader.detected.columns
        if self.is_prepared:
            return self._as_trained(file)
        places = [_whole(columns, at) for at in range(len(columns.names))]
        places += _features(file, columns) if columns.is_named else self._as_trained(file)
        places += [Place(name, at) for at, name in criteo_names(columns).items()]
        folders = folder_columns(file.file, columns.names)
        places += [Place(name, None, constant=value) for name, value in folders.items()]
        return list(dict.fromkeys(places))

    def _as_trained(self, file: IndexedFile) -> list[Place]:
        """The label, weight, id and features, by the names that they had in training."""
        columns, trained = file.reader.detected.columns, self.trained
        places, features = [], _features(file, columns)
        for role in ("label", "weight", "id"):
            if (at := getattr(columns, role)) is not None:
                was = getattr(trained, role)
                places += [Place(role, at), Place(role if was is None else trained.names[was], at)]
        for own, theirs in zip(features, _features(file, trained), strict=True):
            places.append(replace(own, name=theirs.name))
            if self.is_prepared and theirs.column is not None and theirs.items is None:
                places.append(replace(own, name=trained.names[theirs.column]))
        if trained.is_named:  # I1 and C1 too, unless those were other columns
            taken = {name.lower() for name in trained.names}
            places += [own for own in features if own.name.lower() not in taken]
        return list(dict.fromkeys(places))


def named(places: Sequence[Place], name: Column) -> list[Place]:
    """In any case of letters, unless one is spelled exactly so."""
    exact = [place for place in places if place.name == name]
    return exact or [p for p in places if isinstance(name, str) and p.name.lower() == name.lower()]


def _features(file: IndexedFile, columns: Columns) -> list[Place]:
    statistics = file.index.statistics
    return feature_places(columns, len(statistics.dense_min), statistics.bag_max.tolist())
