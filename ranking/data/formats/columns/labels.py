"""Which of a label's values is the click, from the keys, from training or from the first rows."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ranking.data.formats.cells import parse_label
from ranking.data.formats.columns.roles import ColumnChoice, Columns, LayoutError
from ranking.data.formats.columns.spelling import Spelling

Pair = tuple[str | None, str]  # a non-click and a click

USUAL: Pair = ("0", "1")
_SIGNS: Pair = ("-1", "1")
_LETTERS: tuple[Pair, ...] = (("n", "y"), ("f", "t"))
_MORE_THAN_DAMAGE = 3


@functools.lru_cache(maxsize=1024)
def label_code(cell: str) -> float:
    """As the decoders give it: equal for 1, 1.0, true and yes, and NaN if it is missing."""
    data = np.frombuffer(cell.encode(errors="replace"), np.uint8)
    return float(parse_label(data, 0, len(data), ord("," if "," in cell else ".")))


def pair_of(spelling: Spelling) -> Pair:
    return USUAL if spelling.click is None else (spelling.non_click, spelling.click)


def label_values(cells: Sequence[str]) -> dict[str, int]:
    """How often each value occurs, under its first spelling, the most frequent first."""
    spellings: dict[float, str] = {}
    present = ((label_code(cell), cell) for cell in cells if not math.isnan(label_code(cell)))
    return dict(Counter(spellings.setdefault(*coded) for coded in present).most_common())


def known_pair(values: dict[str, int], trained: Pair | None = None) -> Pair | None:
    """The first that needs no key and has all the values."""
    codes = set(map(label_code, values))
    pairs = [*filter(None, [trained]), USUAL, *_LETTERS]
    if trained is None or len(codes) > 1:  # alone, -1 may stand for a label that is not known
        pairs.append(_SIGNS)
    return next((pair for pair in pairs if codes <= _codes(pair)), None)


def with_spelling(columns: Columns, labels: Sequence[str], choice: ColumnChoice) -> Columns:
    """`labels` are the first rows'."""
    values, spelling = label_values(labels), choice.inherited
    trained = pair_of(choice.trained.spelling) if choice.trained else None
    if choice.spelling.click is not None:
        pair = _with_non_click(choice.spelling.click, values)
    elif trained and trained[0] is None and set(map(label_code, values)) != _codes(USUAL):
        pair = _with_non_click(trained[1], values)
    else:
        pair = known_pair(values, trained) or _despite_bad_rows(values, trained, choice)
    non_click, click = (None, None) if pair[0] and _is_usual(pair) else pair
    return replace(columns, spelling=replace(spelling, click=click, non_click=non_click))


def _codes(pair: Pair) -> set[float]:
    return {label_code(value) for value in pair if value is not None}


def _is_usual(pair: Pair) -> bool:
    return _codes(pair) == {0, 1} and label_code(pair[1]) == 1


def _with_non_click(click: str, values: dict[str, int]) -> Pair:
    others = [value for value in values if label_code(value) != label_code(click)]
    if len(others) == len(values) > 1:
        raise LayoutError(
            f"the click is to be {click!r}, but the first labels are {_shown(values)}. "
            "Give one of those in data.positive_label"
        )
    return next(iter(others), None), click


def _despite_bad_rows(values: dict[str, int], trained: Pair | None, choice: ColumnChoice) -> Pair:
    def rows_of(pair: Pair) -> int:
        return sum(count for value, count in values.items() if label_code(value) in _codes(pair))

    pair = max([trained or USUAL, USUAL, *_LETTERS], key=rows_of)
    has_zero = 0 in map(label_code, values)
    if not has_zero and len(values) > 2 and rows_of(_SIGNS) > rows_of(pair):
        pair = _SIGNS
    is_two_valued = len(values) == 2 and sum(values.values()) - rows_of(pair) >= _MORE_THAN_DAMAGE
    if is_two_valued and "label" not in choice.may_lack:
        raise LayoutError(
            f"its labels are {_shown(values)}, not 0 and 1. Say which is the click, as in "
            f"data.positive_label={list(values)[-1][:40]}"
        )
    return pair


def _shown(values: dict[str, int]) -> str:
    return " and ".join(repr(value[:40]) for value in list(values)[:3])
