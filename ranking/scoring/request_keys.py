"""Which key of a request is which feature.

An absent key is a missing value, so a key that may be meant for that feature is never passed over.
"""

import difflib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

from ranking.core.errors import DataError
from ranking.data.formats.columns.list_columns import columns_with_lists
from ranking.data.formats.columns.roles import (
    Column,
    ColumnChoice,
    Columns,
    LayoutError,
    is_known_name,
    is_label_name,
    listed,
    simplified,
)
from ranking.data.scan.column_names import criteo_names

Request = Mapping[Any, Any]

_LEAST_LIKENESS = 0.75  # one letter of four may differ
_REMEDY = "name its keys in data.dense_columns and data.sparse_columns"


def feature_keys(
    trained: Columns | None, num_dense: int, num_sparse: int
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The dense and the sparse ones: the training data's names, or else I1, … and C1, …"""
    if trained and trained.is_named:
        return trained.names_of(trained.dense), trained.names_of(trained.sparse)
    if trained and (criteo := criteo_names(trained)):
        return tuple(criteo[at] for at in trained.dense), tuple(criteo[at] for at in trained.sparse)
    dense = tuple(f"I{number}" for number in range(1, num_dense + 1))
    return dense, tuple(f"C{number}" for number in range(1, num_sparse + 1))


class RequestKeys:
    def __init__(self, choice: ColumnChoice) -> None:
        self._choice, trained = replace(choice, label=None, weight=None, id=None), choice.trained
        dense, sparse = feature_keys(trained, choice.num_dense, choice.num_sparse)
        names = (*_named(choice.dense, dense), *_named(choice.sparse, sparse))
        try:
            self.columns = self._columns_among(names)
        except LayoutError as error:
            raise DataError(f"a request does not fit the run: {error}.") from None
        self.names = self.columns.feature_names
        self._features, self._all_of = frozenset(self.names), itemgetter(*self.names)
        known = self._features.union(
            (*trained.names, *criteo_names(trained).values()) if trained else ()
        )
        outer = (name[:at] for name in known for at, mark in enumerate(name) if mark == ".")
        self._others = known.union(outer)
        # Requests repeat their keys, and matching takes longer than scoring.
        self._keys_among = functools.lru_cache(1024)(self._find_keys)

    def cells_of(self, request: Request, number: int) -> Sequence[Any]:
        """The features' values, with None for those that are absent."""
        names = self.names
        if type(request) is dict and len(request) >= len(names) > 1:
            try:
                cells: Sequence[Any] = self._all_of(request)
                return cells
            except KeyError:
                pass
        if not self._features.issuperset(request):
            request = _flat(request)
            try:
                names = self._keys_among(tuple(request))
            except LayoutError as error:
                raise DataError(f"request {number}, from 0: {error}.") from None
        return tuple(map(request.get, names))

    def _find_keys(self, keys: tuple[str, ...]) -> tuple[str, ...]:
        absent = tuple(name for name in self.names if name not in keys)
        doubts = (_doubt(key, absent) for key in keys if absent and key not in self._others)
        doubt = next(filter(None, doubts), None)
        if doubt is None and len(absent) < len(self.names):
            return self.names
        try:  # with every feature, other spellings can be told apart as they are in a file
            return self._columns_among(keys).feature_names
        except LayoutError:
            none = f"it has none of the model's columns: {listed(self.names)}.\nUse those, or "
            raise LayoutError(doubt or none + _REMEDY) from None

    def _columns_among(self, names: Sequence[str]) -> Columns:
        return columns_with_lists(names, [0] * len(names), self._choice, ordered=False)


def _named(asked: Sequence[Column] | None, usual: tuple[str, ...]) -> tuple[str, ...]:
    if asked is None:
        return usual
    if not all(isinstance(column, str) for column in asked):
        raise DataError(f"a request has no positions, so {_REMEDY}.")
    return tuple(map(str, asked))


def _flat(request: Request, prefix: str = "") -> dict[str, Any]:
    """`user.shop` may also lie in a dict under `user`."""
    flat = {}
    for key, value in request.items():
        flat[f"{prefix}{key}"] = value
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
    return flat


def _doubt(key: str, absent: Sequence[str]) -> str | None:
    """A key such as C0 may show that all the others are numbered from 0, and so are one off."""
    spellings = {simplified(name): name for name in absent}
    is_numbered = is_known_name(key) and not is_label_name(key)
    least = 0 if is_numbered and any(map(is_known_name, absent)) else _LEAST_LIKENESS
    for spelling in difflib.get_close_matches(simplified(key), spellings, 1, least):
        return (
            f"the model has no column '{key}', and '{spellings[spelling]}' is absent.\n"
            "Spell each key as in training. If that value is missing, give it as None"
        )
    return None
