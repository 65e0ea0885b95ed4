"""Notices text cells that hold several tokens, such as `a|b`, where no key says so."""

import re
from collections.abc import Sequence

from ranking.data.formats.cells import LIST_MARKS
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.columns.tokens_or_ids import NUMBER

_RARE_IN_TOKENS, _COMMON_IN_TOKENS = "|^\x02", ",; "
_WITH_DIGIT = re.compile(r"[A-Za-z_]*\d\w*")
_LEAST_CELLS = 3


def likely_separator(cells: Sequence[str]) -> str | None:
    """From one column's first cells."""
    distinct = {cell for cell in cells if not cell.isalnum() and not NUMBER.fullmatch(cell)}
    distinct = set(map(_without_brackets, distinct))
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
    given = columns.spelling.bag_separator
    for at, cells in zip(columns.sparse, sparse, strict=True):
        tokens = bag_tokens(cells, given)
        if separator := likely_separator(tokens):
            example = next(token for token in tokens if separator in token)
            remedy = f"add data.bag_separator={separator!r}"
            if given:
                remedy = f"write it with {given!r}, as all columns share data.bag_separator"
            return (
                f"each cell of {columns.names[at]}, such as {example[:40]!r}, is read as one "
                f"token. If it is a bag of several, {remedy}"
            )
    return ""


def bag_tokens(cells: Sequence[str], separator: str | None) -> list[str]:
    """As `split_bags` cuts them."""
    if not separator:
        return list(cells)
    return [piece for cell in cells for piece in _without_brackets(cell).split(separator)]


def _without_brackets(cell: str) -> str:
    return re.sub(LIST_MARKS, "", cell) if cell[:1] + cell[-1:] == "[]" else cell
