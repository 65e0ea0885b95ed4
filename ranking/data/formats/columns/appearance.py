"""Whether the first cells of sparse features look like tokens or like encoded ids."""

import re
from collections.abc import Sequence
from typing import Literal

from ranking.data.formats.cells import MISSING_SPELLINGS

# "numbers" are taken for tokens, but can be read as ids. "either" is left to the user.
Appearance = Literal["raw", "numbers", "encoded", "either"]

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
HEX_TOKEN = re.compile(r"[0-9a-f]{8}", re.IGNORECASE)
_DECIMAL_ID = re.compile(r"-?\d+([.,]0+)?")
_ANY_ID = re.compile(r"true|false|[-+]?\d+([.,]0+)?|\d(\.\d+e\+?|e\+)\d+", re.IGNORECASE)


def appearance_of(features: Sequence[Sequence[str]]) -> Appearance | None:
    """None where all the cells are missing."""
    present = list(map(_present, features))
    cells = [cell for feature in present for cell in feature]
    if not cells:
        return None
    if all(HEX_TOKEN.fullmatch(cell) for cell in cells):
        if not all(cell.isdigit() for cell in cells):
            return "raw"
        return "numbers" if any(cell[0] == "0" for cell in cells) else "either"
    if _mostly_match(present, _DECIMAL_ID):
        return "encoded"
    return "numbers" if _mostly_match(present, _ANY_ID) else "raw"


def spelled_numbers(features: Sequence[Sequence[str]]) -> tuple[int, ...]:
    """The features that a typed format would store as numbers or booleans."""

    def is_number(cell: str) -> bool:
        return bool(NUMBER.fullmatch(cell) or _ANY_ID.fullmatch(cell))

    return tuple(
        feature
        for feature, cells in enumerate(map(_present, features))
        if all(map(is_number, cells)) and not all(map(HEX_TOKEN.fullmatch, cells))
    )


def _present(cells: Sequence[str]) -> list[str]:
    trimmed = (cell.strip(" ") for cell in cells)
    return [cell for cell in trimmed if cell.lower() not in MISSING_SPELLINGS and cell != "-1"]


def _mostly_match(features: Sequence[Sequence[str]], pattern: re.Pattern[str]) -> bool:
    """The few others are then bad rows."""
    others = [sum(not pattern.fullmatch(cell) for cell in cells) for cells in features]
    is_any_unlike = any(n > max(1, len(f) / 2) for n, f in zip(others, features, strict=True))
    return not is_any_unlike and sum(others) <= sum(map(len, features)) / 10
