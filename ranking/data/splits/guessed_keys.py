"""Column keys that would train on a table whose columns are not Criteo's, for `inspect`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ranking.core.config.settings import DataConfig, FeaturesConfig
from ranking.core.system.storage import Location
from ranking.data.formats.cells import MISSING_SPELLINGS, parse_number
from ranking.data.formats.columns.labels import known_pair, label_values
from ranking.data.formats.columns.list_columns import columns_with_lists
from ranking.data.formats.columns.roles import (
    ColumnChoice,
    Columns,
    LayoutError,
    are_named,
    is_dense_name,
    is_known_name,
    is_label_name,
    named_roles,
)
from ranking.data.formats.columns.survey import Survey
from ranking.data.formats.columns.text_bags import bag_tokens, likely_separator
from ranking.data.splits.file_columns import first_survey
from ranking.data.splits.raw_files import read_settings

_ID_NAME = re.compile(r"(?i:(^|[\W_])(ids?|user|item|ad|zip|code|key|hash))$|[a-z](Id|ID)$")
_OUTCOME = re.compile(r"cl(ic)?k|attributed|conver|purchas|bought|buy|outcome", re.IGNORECASE)
_GROUPS_OF_THREE = re.compile(r"\d{3}([, ]\d{3})*")
_COLUMNS_TO_JUDGE, _ROWS_TO_JUDGE = 4, 50
_SHARE_OF_NUMBERS = 0.98  # the other cells are then bad rows
_MOST_CATEGORIES = 16  # a column of whole numbers with more values counts something,
_LARGEST_LEAST_COUNT = 999  # unless all of them are large, as codes are


def guessed_keys(
    data: DataConfig, features: FeaturesConfig, files: Sequence[Location]
) -> dict[str, Any]:
    """Fields of `data`. There are none if the table fits, or the keys have chosen features."""
    has_counts = features.is_set("num_dense") or features.is_set("num_sparse")
    if has_counts or data.dense_columns is not None or data.sparse_columns is not None:
        return {}
    settings = read_settings(data, features)
    choice, (_, survey) = settings.columns, first_survey(files, settings)
    if survey is None or not _needs_keys(survey, choice):
        return {}
    keys = {} if choice.label is not None else _label_key(survey)
    label = keys.get("label_column", choice.label)
    try:
        found = named_roles(survey.names, replace(choice, label=label, dense=(), sparse=()))
    except LayoutError:
        return {}  # the scan says what is wrong
    if found.label is not None and data.positive_label is None:
        values = label_values(survey.cells[found.label] or ())
        if len(values) == 2 and not known_pair(values):
            keys["positive_label"] = max(reversed(values), key=_is_outcome)  # else the rarer
    return keys | _feature_keys(survey, found, data, features)


def _needs_keys(survey: Survey, choice: ColumnChoice) -> bool:
    if survey.is_ordered and not are_named(survey.names, choice):
        return False
    try:
        columns_with_lists(survey.names, survey.longest, choice, ordered=survey.is_ordered)
    except LayoutError:
        return True
    return False


def _label_key(survey: Survey) -> dict[str, Any]:
    """Of the columns with a label's name, or else of those with two values, the likeliest."""
    named = [name for name in survey.names if is_label_name(name)]
    if len(named) == 1:
        return {}
    values = {
        name: label_values(cells)
        for name, cells, longest in zip(survey.names, survey.cells, survey.longest, strict=True)
        if name and cells and longest == 1 and not is_known_name(name)
    }
    two_valued = [name for name in values if len(values[name]) == 2]
    candidates = named or sorted(
        two_valued, key=lambda name: (not _is_outcome(name), not known_pair(values[name]))
    )
    return {"label_column": candidates[0]} if candidates else {}


def _is_outcome(word: str) -> bool:
    return bool(_OUTCOME.search(word)) and not word.lower().startswith(("no", "un"))


def _mirrors(cells: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether two values go with the two labels in every row, as Taobao's nonclk does with clk."""
    if len(cells) != len(labels) or len(cells) < _ROWS_TO_JUDGE:
        return False
    return len(set(zip(cells, labels, strict=True))) == len(set(cells)) == len(set(labels)) == 2


def _may_be_bags(cells: Sequence[str], separator: str | None) -> bool:
    """Of cells that read as numbers. Grouped thousands do not always start with three digits."""
    if separator and any(separator in cell for cell in cells):
        return True
    return any(len(cell) > 3 for cell in cells) and all(map(_GROUPS_OF_THREE.fullmatch, cells))


def _feature_keys(
    survey: Survey, found: Columns, data: DataConfig, features: FeaturesConfig
) -> dict[str, Any]:
    # Another outcome, such as a second label, would give the click away.
    labels = () if found.label is None else survey.cells[found.label] or ()
    cells = {
        at: [cell for cell in first if cell.lower() not in MISSING_SPELLINGS]
        for at in found.without_role
        if (first := survey.cells[at]) is not None
        and not (is_label_name(survey.names[at]) or _mirrors(first, labels))
    }
    are_ids = _are_numbered_across(list(cells.values()))
    dense = [at for at in cells if _is_dense(survey.names[at], cells[at], survey.counts[at])]
    dense = [at for at in dense if not (are_ids or _may_be_bags(cells[at], data.bag_separator))]
    if len(dense) == len(cells) > 0:  # a model needs one sparse feature
        dense.remove(min(dense, key=lambda at: (survey.longest[at], len(set(cells[at])))))
    sparse = [at for at in cells if at not in dense]

    keys: dict[str, Any] = {}
    by_name = [at for at in found.without_role if is_dense_name(survey.names[at])]
    if dense != by_name or max(survey.longest) > 1:
        keys["dense_columns"] = found.names_of(dense)
    is_rest = len(cells) == len(found.without_role)
    keys["sparse_columns"] = "rest" if is_rest else found.names_of(sparse)
    separators = filter(None, (likely_separator(cells[at]) for at in sparse))
    if data.bag_separator is None and (separator := next(separators, None)):
        keys["bag_separator"] = separator
    separator = keys.get("bag_separator", data.bag_separator)
    numbers = _numbers([token for at in sparse for token in bag_tokens(cells[at], separator)])
    are_rows = are_ids or all(-1 <= number < features.max_vocab_size for number in numbers or ())
    if data.encoded == "auto" and numbers and all(map(float.is_integer, numbers)) and not are_rows:
        keys["encoded"] = False  # they would be taken for the rows of a table
    return keys


def _are_numbered_across(columns: Sequence[Sequence[str]]) -> bool:
    """Whether all hold ids, each column in a range of its own."""
    if len(columns) < _COLUMNS_TO_JUDGE or not all(c and "".join(c).isdecimal() for c in columns):
        return False
    ranges = sorted((min(map(int, cells)), max(map(int, cells))) for cells in columns)
    return all(high < low for (_, high), (low, _) in pairwise(ranges))


def _is_dense(name: str, cells: Sequence[str], counts: Sequence[int]) -> bool:
    sizes, numbers = set(counts) - {0}, _numbers(cells)
    if is_known_name(name) or len(sizes) > 1 or not numbers:
        return is_dense_name(name) and len(sizes) <= 1
    if not all(map(float.is_integer, numbers)):
        return True
    if max(sizes) > 1 or _ID_NAME.search(name) or len(set(numbers)) <= _MOST_CATEGORIES:
        return False
    return min(numbers) <= _LARGEST_LEAST_COUNT


def _numbers(cells: Sequence[str]) -> list[float] | None:
    """As the readers take them, with either decimal mark. None if more than a few are words."""
    numbers = []
    for cell in cells:
        data = np.frombuffer(cell.encode(errors="replace"), np.uint8)
        readings = (parse_number(data, 0, len(data), *marks) for marks in (b".,", b",."))
        numbers += [number for is_number, number in readings if is_number][:1]
    return numbers if len(numbers) >= _SHARE_OF_NUMBERS * len(cells) else None
