"""Works out a text file's delimiter, header and columns from its first lines."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial

from ranking.data.formats.columns.matching import matched_columns
from ranking.data.formats.columns.roles import (
    ColumnChoice,
    Columns,
    LayoutError,
    columns_by_name,
    columns_by_position,
    is_known_name,
    position_names,
)
from ranking.data.formats.columns.tokens_or_ids import (
    HEX_TOKEN,
    NUMBER,
    appearance_of,
    holds_ids,
    spelled_numbers,
)
from ranking.data.formats.compression.content import Content
from ranking.data.formats.compression.packing import HEAD_BYTES
from ranking.data.formats.reader import Detected, EmptyFileError, ReadSettings
from ranking.data.formats.record_file import RecordFile
from ranking.data.formats.text.decoder import TextLayout
from ranking.data.formats.text.kernel import MAX_LINE_BYTES

_SAMPLE_LINES = 500
_DELIMITERS = "\t,;|"
_DELIMITER_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}
_STRAY_RETURN = "\ud800"  # csv refuses a return within a line, and decoded text never has this
_POINT_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+)")


def recognizes(head: bytes) -> bool:
    return b"\0" not in head[:4096]


def open_file(content: Content, head: bytes, settings: ReadSettings) -> RecordFile:
    is_whole = len(head) < HEAD_BYTES
    mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = _first_lines(head[mark:], is_whole)
    texts = [line.decode(errors="replace").rstrip("\r") for line in lines]
    delimiter = _delimiter(texts)
    table = [_cells(text, delimiter) for text in texts]
    columns, header_lines, sample = _find_columns(table, settings.columns)
    header_bytes = mark + sum(len(line) + 1 for line in lines[:header_lines])
    if is_whole and not head[header_bytes:].strip():
        raise EmptyFileError(content.file)

    sparse = [[cells[at] for cells in sample] for at in columns.sparse]
    # Anything can be read as tokens, so where that is settled, the cells need no look.
    appearance = None if settings.encoded is False else appearance_of(sparse)
    layout = TextLayout(
        columns,
        delimiter,
        _decimal_point(sample, columns, delimiter),
        header_bytes,
        header_lines,
        holds_ids(settings.encoded, appearance),
        settings.limits,
        settings.rule,
        settings.bag_features,
    )
    details = (
        _DELIMITER_NAMES[delimiter],
        f"rows from line {header_lines + 1}" if header_lines else "no header",
        "decimal commas" if layout.decimal_point == "," else "",
        str(content.packing),
    )
    detected = Detected(
        "tsv",
        ", ".join(filter(None, details)),
        columns,
        layout.encoded,
        appearance,
        _doubt([cells[at] for cells in sample for at in columns.dense]),
        spelled_numbers=() if settings.rule == "plain" else spelled_numbers(sparse),
    )
    return RecordFile(content, layout, detected)


def _first_lines(head: bytes, is_whole: bool) -> list[bytes]:
    *lines, rest = head.split(b"\n", _SAMPLE_LINES)
    if is_whole and len(lines) < _SAMPLE_LINES:
        lines.append(rest)
    if not lines or len(lines[0]) > MAX_LINE_BYTES:
        raise LayoutError(f"line 1 is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
    return lines


def _find_columns(
    table: Sequence[list[str]], choice: ColumnChoice
) -> tuple[Columns, int, list[list[str]]]:
    """Also the number of lines above the rows, and the rows that have all the columns."""
    widths = Counter(len(cells) for cells in table if any(cells))
    if not widths:
        raise LayoutError("the file is empty")
    expected = choice.num_dense + choice.num_sparse + (1 if choice.weight is None else 2)
    width = max(widths, key=lambda width: (widths[width], width == expected, width))

    first, names = _find_header(table, width, choice)
    rows = [cells for cells in table[first:] if len(cells) == width]
    if names is not None and len(names) == width - 1 and rows:
        # R gives its row names no heading; other tools end each row with a delimiter.
        names = ["", *names] if any(cells[-1] for cells in rows) else [*names, ""]
    sample = [cells for cells in table[first:] if len(cells) == len(names or range(width))]
    sample = [cells for cells in sample if any(cells)]
    if names is not None:
        by_name = partial(columns_by_name, names, ordered=True)
        columns = matched_columns(names, sample, choice, by_name)
    elif sample:
        by_position = partial(columns_by_position, sample)
        columns = matched_columns(position_names(width), sample, choice, by_position)
    else:
        raise LayoutError("no rows were found in its first lines")
    return columns, first, sample


def _doubt(numbers: Sequence[str]) -> str:
    """Where whole numbers stop at 999 and all the others read like 11.365."""
    grouped = [cell for cell in numbers if _POINT_GROUPED.fullmatch(cell)]
    others = [cell for cell in numbers if cell and not _POINT_GROUPED.fullmatch(cell)]
    if 2 < len(grouped) < len(others) and all(re.fullmatch(r"-?\d{1,3}", cell) for cell in others):
        return (
            f"numbers such as {grouped[0]} are read as fractions. If the point groups thousands, "
            "save the file without it"
        )
    return ""


def _delimiter(texts: Sequence[str]) -> str:
    """The one that cuts many lines into many cells, the same number in each."""

    def agreement(delimiter: str) -> int:
        counts = Counter(text.count(delimiter) for text in texts)
        return max(cuts * lines for cuts, lines in counts.items())

    best = max(_DELIMITERS, key=agreement)
    return best if agreement(best) or not agreement(" ") else " "


def _cells(text: str, delimiter: str) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    line = text[:MAX_LINE_BYTES].replace("\r", _STRAY_RETURN)
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != " "))
    return [cell.strip(" ").replace(_STRAY_RETURN, "\r") for cell in cells] or [""]


def _find_header(
    table: Sequence[list[str]], width: int, choice: ColumnChoice
) -> tuple[int, list[str] | None]:
    """The first line of rows, and the names above it. Titles and blank lines are passed over."""
    chosen = (choice.label, choice.weight, *(choice.dense or ()), *(choice.sparse or ()))
    features: set[str] = set()
    if choice.trained and choice.trained.is_named:
        chosen, features = chosen + choice.trained.names, {*choice.trained.feature_names}
    wanted = {name.lower() for name in chosen if isinstance(name, str)}
    for line, cells in enumerate(table):
        filled = [cell for cell in cells if cell]
        known = sum(is_known_name(cell) or cell.lower() in wanted for cell in filled)
        has_number = any(NUMBER.fullmatch(cell) for cell in filled)
        has_all = bool(features) and features <= {*filled}
        if (has_all or known > max(1, len(filled) / 2)) and len(cells) > width / 2:
            return line + 1, cells
        if len(cells) == width > 1 and cells == ["", *map(str, range(width - 1))]:
            return line + 1, None  # pandas numbers the columns that it has no names for
        if len(cells) == width and len(filled) > width / 2:
            if not has_number:
                return line + 1, cells
            is_numbering = cells == list(map(str, range(width))) and width > 3
            return line + 1 if is_numbering else line, None
        if cells[0] in ("0", "1") or _holds_values(filled):
            return line, None  # a sparse, cut or damaged row is still a row
    return 0, None


def _holds_values(cells: Sequence[str]) -> bool:
    """Under any delimiter. A title may have a number or two, such as a date."""
    words = [word for cell in cells for word in re.split(f"[{_DELIMITERS}]", cell) if word]
    values = sum(bool(NUMBER.fullmatch(word) or HEX_TOKEN.fullmatch(word)) for word in words)
    return values > len(words) / 2


def _decimal_point(sample: Sequence[list[str]], columns: Columns, delimiter: str) -> str:
    """A comma only where some number, such as 0,5, cannot be one grouped in thousands."""
    numeric = [at for at in (columns.label, columns.weight, *columns.dense) if at is not None]
    cells = [row[at] for row in sample for at in numeric]
    commas = sum(1 for cell in cells if _DECIMAL_COMMA.fullmatch(cell))
    return "," if delimiter != "," and commas > sum("." in cell for cell in cells) else "."
