"""Whether the sparse features of a file hold tokens, to be hashed or counted, or encoded ids.

The user's `data.encoded` decides, or else what training found. Otherwise the first cells do, by
the one rule of `appearance_of`: a format only hands over those cells, and says how it stores them.
"""

import re
from collections.abc import Callable, Sequence
from typing import Literal

from ranking.core.errors import DataError
from ranking.data.formats.cells import MISSING_SPELLINGS

Appearance = Literal[
    "raw",  # tokens, which cannot be read as ids
    "numbers",  # taken for tokens, but can be read as ids
    "encoded",  # taken for ids
    "either",  # left to the user
]
StoredAs = Literal["text", "numbers", "bytes"]

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
HEX_TOKEN = re.compile(r"[0-9a-f]{8}", re.IGNORECASE)
_DECIMAL_ID = re.compile(r"-?\d+([.,]0+)?")
_JAVA_FLOAT = re.compile(r"[1-9]\.(\d+)E(\d+)")  # as Spark writes a double from ten million up
_ANY_ID = re.compile(r"true|false|[-+]?\d+([.,]0+)?|\d(\.\d+e\+?|e\+)\d+", re.IGNORECASE)


def holds_ids(asked: bool | None, appearance: Appearance | None) -> bool:
    return appearance == "encoded" if asked is None else asked


def appearance_of(
    features: Sequence[Sequence[str]], stored_as: StoredAs = "text"
) -> Appearance | None:
    """From each feature's first cells, spelled out. None for text whose cells are all missing.

    Cells that cannot be ids are tokens in any format. Of the others, typed numbers are ids, the
    bytes of a record are tokens, and text goes by its spelling.
    """
    by_spelling = _by_spelling(features)
    if by_spelling == "raw" or stored_as == "text":
        return by_spelling
    return "encoded" if stored_as == "numbers" else "numbers"


def appearance_of_table(
    texts: Sequence[Sequence[str]], numbers: Sequence[Sequence[float]]
) -> Appearance | None:
    """Where some features are text and others numbers, of which only the fractions matter."""
    spelled = [[str(cell) if cell % 1 > 0 else "0" for cell in cells] for cells in numbers]
    by_numbers = appearance_of(spelled, "numbers")
    return appearance_of(texts) if texts and by_numbers != "raw" else by_numbers


def check_decided(source: object, asked: bool | None, appearance: Appearance | None) -> None:
    if asked is None and appearance == "either":
        raise DataError(
            f"{source}: the sparse features could be hex or decimal.\n"
            "Say which with data.encoded=false (raw tokens) or data.encoded=true (ids)."
        )


def refuse_tokens_for_ids(source: object, encoded: bool, appearance: Appearance | None) -> None:
    """Else each row would be called bad, with the advice to skip it."""
    if encoded and appearance == "raw":
        raise DataError(
            f"{source} holds raw tokens, but the model is trained on encoded ids.\n"
            "Give ids like those, or train with data.encoded=false to take all as tokens."
        )


def spelled_numbers(features: Sequence[Sequence[str]]) -> tuple[int, ...]:
    """The features that a typed format would store as numbers or booleans."""

    def is_number(cell: str) -> bool:
        return bool(NUMBER.fullmatch(cell) or _ANY_ID.fullmatch(cell))

    return tuple(
        feature
        for feature, cells in enumerate(map(_present, features))
        if all(map(is_number, cells)) and not all(map(HEX_TOKEN.fullmatch, cells))
    )


def _by_spelling(features: Sequence[Sequence[str]]) -> Appearance | None:
    present = list(map(_present, features))
    cells = [cell for feature in present for cell in feature]
    if not cells:
        return None
    if all(HEX_TOKEN.fullmatch(cell) for cell in cells):
        if not all(cell.isdigit() for cell in cells):
            return "raw"
        return "numbers" if any(cell[0] == "0" for cell in cells) else "either"
    if _mostly_match(present, _is_decimal_id):
        return "encoded"
    return "numbers" if _mostly_match(present, _ANY_ID.fullmatch) else "raw"


def _is_decimal_id(cell: str) -> bool:
    if match := _JAVA_FLOAT.fullmatch(cell):
        return len(match[1].rstrip("0")) <= int(match[2]) < 16
    return bool(_DECIMAL_ID.fullmatch(cell))


def _present(cells: Sequence[str]) -> list[str]:
    trimmed = (cell.strip(" ") for cell in cells)
    return [cell for cell in trimmed if cell.lower() not in MISSING_SPELLINGS and cell != "-1"]


def _mostly_match(features: Sequence[Sequence[str]], matches: Callable[[str], object]) -> bool:
    """The few others are then bad rows."""
    others = [sum(not matches(cell) for cell in cells) for cells in features]
    is_any_unlike = any(n > max(1, len(f) / 2) for n, f in zip(others, features, strict=True))
    return not is_any_unlike and sum(others) <= sum(map(len, features)) / 10
