"""Finds the header among a text file's first lines, and the rows below it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ranking.data.formats.cells import MISSING_SPELLINGS
from ranking.data.formats.columns.labels import known_pair, label_values
from ranking.data.formats.columns.roles import (
    BINARY,
    ColumnChoice,
    LayoutError,
    is_known_name,
    is_label_name,
)
from ranking.data.formats.columns.tokens_or_ids import HEX_TOKEN, NUMBER
from ranking.data.formats.text.first_lines import DELIMITERS, usual_width

Table = Sequence[list[str]]

_ROWS_TO_JUDGE = 10


@dataclass(frozen=True)
class Header:
    names: list[str] | None
    first_row: int  # in the table
    sample: list[list[str]]  # the rows that have all the columns

    @staticmethod
    def of(table: Table, choice: ColumnChoice) -> "Header":
        widths = Counter(len(cells) for cells in table if any(cells))
        if not widths:
            raise LayoutError("the file is empty")
        width = max(widths, key=lambda width: (widths[width], width == usual_width(choice), width))
        first, names = _find_header(table, width, choice)
        rows = [cells for cells in table[first:] if len(cells) == width]
        if names is not None and len(names) == width - 1 and rows:
            # R gives its row names no heading; other tools end each row with a delimiter.
            names = ["", *names] if any(cells[-1] for cells in rows) else [*names, ""]
        width = len(names) if names else width
        sample = [cells for cells in table[first:] if len(cells) == width and any(cells)]
        if names is None and not sample:
            raise LayoutError("no rows were found in its first lines")
        return Header(names, first, sample)


def _find_header(table: Table, width: int, choice: ColumnChoice) -> tuple[int, list[str] | None]:
    """The first line of rows, and the names above it. Titles and blank lines are passed over."""
    if choice.spelling.header is False:
        return 0, None
    required = {name.lower() for name in choice.named_columns}
    wanted, features = set(required), set[str]()
    if choice.trained and choice.trained.is_named:
        wanted |= {name.lower() for name in choice.trained.names}
        features = {*choice.trained.feature_names}
    for line, cells in enumerate(table):
        filled = [cell for cell in cells if cell]
        known = sum(is_known_name(cell) or cell.lower() in wanted for cell in filled)
        has_all = bool(features) and features <= {*filled}
        has_all |= bool(required) and required <= {cell.lower() for cell in filled}
        if (has_all or known > max(1, len(filled) / 2)) and len(cells) > width / 2:
            return line + 1, cells
        is_full = len(cells) == width and len(filled) > width / 2
        if choice.spelling.header and len(cells) >= width - 1 and len(filled) > (width - 1) / 2:
            return line + 1, cells
        if len(cells) == width > 1 and cells == ["", *map(str, range(width - 1))]:
            return line + 1, None  # pandas numbers the columns that it has no names for
        if is_full:
            are_words = not any(NUMBER.fullmatch(cell) for cell in filled)
            below = [row for row in table[line + 1 :] if len(row) == width]
            has_names = _names_a_label(cells, below) or _names_numbers(cells, below)
            if has_names or (are_words and not _is_row(cells, below, choice)):
                return line + 1, cells
            is_numbering = cells == list(map(str, range(width))) and width > 3
            return line + 1 if is_numbering else line, None
        if not choice.spelling.header and (cells[0] in ("0", "1") or _holds_values(filled)):
            return line, None  # a sparse, cut or damaged row is still a row
    return 0, None


def _names_a_label(cells: list[str], below: Table) -> bool:
    """Whatever the other names look like."""
    for at, cell in enumerate(cells):
        values = label_values([row[at] for row in below]) if is_label_name(cell) else {}
        if values and known_pair(values) and not known_pair(values | {cell: 1}):
            return True
    return False


def _names_numbers(cells: list[str], below: Table) -> bool:
    """Whether several words stand above columns of numbers. One may be a damaged cell."""

    def is_word(cell: str) -> bool:
        is_value = NUMBER.fullmatch(cell) or HEX_TOKEN.fullmatch(cell)
        return not is_value and cell.lower() not in MISSING_SPELLINGS

    def is_of_numbers(at: int) -> bool:
        return all(NUMBER.fullmatch(row[at]) for row in below)

    if cells[0] in BINARY or len(below) < _ROWS_TO_JUDGE or len(set(cells)) < len(cells):
        return False
    return sum(is_word(cell) and is_of_numbers(at) for at, cell in enumerate(cells)) > 1


def _is_row(cells: list[str], below: Table, choice: ColumnChoice) -> bool:
    """Of a line of words. Unlike a name, a row's first cell comes again, as a label does."""
    repeats = sum(row[0] == cells[0] for row in below)
    is_repeated_header = any(row == cells for row in below) and len(below) > 10 * repeats
    is_like_others = bool(cells[0]) and repeats > 1 and not is_repeated_header
    return is_like_others or choice.inherited.header is False


def _holds_values(cells: Sequence[str]) -> bool:
    """Under any delimiter. A title may have a number or two, such as a date."""
    words = [word for cell in cells for word in re.split(f"[{DELIMITERS}]", cell) if word]
    values = sum(bool(NUMBER.fullmatch(word) or HEX_TOKEN.fullmatch(word)) for word in words)
    return values > len(words) / 2
