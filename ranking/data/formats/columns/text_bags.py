"""Notices text cells that hold several tokens, such as `a|b`, where no key says so."""

import re
from collections.abc import Sequence

from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.columns.tokens_or_ids import NUMBER

_RARE_IN_TOKENS, _COMMON_IN_TOKENS = "|^\x02", ",; "
_WITH_DIGIT = re.compile(r"[A-Za-z_]*\d\w*")
_LEAST_CELLS = 3


def likely_separator(cells: Sequence[str]) -> str | None:
    """From one column's first cells."""
    distinct = {cell for cell in cells if not cell.isalnum() and not NUMBER.fullmatch(cell)}
    for separator in _RARE_IN_TOKENS + _COMMON_IN_TOKENS:
        bags = [cell.split(separator) for cell in distinct if separator in cell]
        if len(bags) < _LEAST_CELLS:
            continue
        pieces = {piece.strip(" ") for bag in bags for piece in bag}
        are_few = 2 * len(pieces) <= len(bags) and len(set(map(len, bags))) > 1
        if separator in _RARE_IN_TOKENS or are_few or all(map(_WITH_DIGIT.fullmatch, pieces)):
            return separator
    return None


def bag_doubt(columns: Columns, sparse: Sequence[Sequence[str]]) -> str:
    """A warning, from the first cells of each sparse column."""
    if columns.spelling.bag_separator:
        return ""
    for at, cells in zip(columns.sparse, sparse, strict=True):
        if separator := likely_separator(cells):
            example = next(cell for cell in cells if separator in cell)
            return (
                f"each cell of {columns.names[at]}, such as {example[:40]!r}, is read as one "
                f"token. If it is a bag of several, add data.bag_separator={separator!r}"
            )
    return ""


def bag_tokens(cells: Sequence[str], separator: str | None) -> list[str]:
    return [piece for cell in cells for piece in cell.split(separator)] if separator else [*cells]
