"""Python values as Arrow arrays, in which they mean what they do in a file."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, time
from itertools import chain, compress
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from ranking.core.errors import DataError
from ranking.data.formats.arrow_cells import is_list, plain_type
from ranking.data.formats.cells import MISSING_SPELLINGS
from ranking.data.formats.column_group import ColumnGroup

LISTS = (list, tuple, np.ndarray)

_TIMES = (date, time, np.datetime64)
_USUAL_TYPES = {str: pa.binary(), int: pa.int64(), float: pa.float64()}


def as_column(cells: Any) -> pa.Array:
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # read_csv leaves numbers among a column's strings
        if any(isinstance(cell, LISTS) for cell in cells):
            return pa.array(map(_bag, cells), pa.list_(pa.binary()))
        return pa.array(map(_text, cells), pa.binary())


def _bag(cell: Any) -> list[bytes | None] | None:
    if isinstance(cell, LISTS):
        return list(map(_text, cell))
    text = _text(cell)
    return None if text is None or text.decode().lower() in MISSING_SPELLINGS else [text]


def _text(cell: Any) -> bytes | None:
    return cell if cell is None or isinstance(cell, bytes) else str(cell).encode()


def as_group(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> ColumnGroup:
    """With an array for each Python type, so that no cell's meaning depends on another's."""
    cells, shape = list(chain.from_iterable(rows)), (len(rows), len(names))
    values, counts, types = cells, np.ones(len(cells), np.int32), list(map(type, cells))
    distinct = set(types)
    if any(issubclass(kind, LISTS) for kind in distinct):
        bags = [_of_one_type(cell if isinstance(cell, LISTS) else [cell]) for cell in cells]
        values = [value for _, bag in bags for value in bag]
        counts = np.array([len(bag) for _, bag in bags], np.int32)
        distinct = set(types := [kind for kind, _ in bags])
    kinds = list(distinct - {NoneType}) or [str]
    if len(kinds) == 1:
        sources, parts = np.zeros(len(cells), np.int32), [values]
    else:
        places = {NoneType: 0} | {kind: at for at, kind in enumerate(kinds)}
        sources = np.fromiter(map(places.__getitem__, types), np.int32, len(cells))
        of_values = np.repeat(sources, counts)
        parts = [list(compress(values, (of_values == at).tolist())) for at in range(len(kinds))]
    arrays = list(map(_plain_array, parts, kinds))
    return ColumnGroup(names, counts.reshape(shape), arrays, sources.reshape(shape))


def _of_one_type(bag: Any) -> tuple[type, Any]:
    kinds = set(map(type, bag)) - {NoneType} or {NoneType}
    if len(kinds) == 1:
        return kinds.pop(), bag
    arrays = (_plain_array([value], type(value)) for value in bag)
    return bytes, [_text(array[0].as_py()) for array in arrays]


def _plain_array(values: list[Any], kind: type) -> pa.Array:
    if kind in _USUAL_TYPES:
        try:
            return pa.array(values, _USUAL_TYPES[kind])
        except OverflowError:  # more than 64 bits
            return pa.array(map(_text, values), pa.binary())
        except UnicodeError:  # half of a surrogate pair, which JSON can hold
            raise DataError("a feature's text is not valid Unicode.\nGive it as bytes.") from None
    if issubclass(kind, _TIMES):  # Arrow would move them all to the zone of the first
        values = [str(value) if value is not None and value == value else None for value in values]
    with suppress(pa.ArrowException):
        array = pa.array(values, from_pandas=True)
        plain = plain_type(array.type)
        if plain is not None and not is_list(plain):
            return array.cast(plain)
    raise DataError(
        f"a feature's value is of the type {kind.__name__}.\n"
        "Give a number, text, a date, None, or a list of those."
    )
