"""Works out a text file's layout from its first lines."""

import codecs
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ranking.data.formats.columns.folder_columns import folder_columns, wanted_folder_columns
from ranking.data.formats.columns.labels import with_spelling
from ranking.data.formats.columns.matching import matched_columns
from ranking.data.formats.columns.roles import (
    ColumnChoice,
    Columns,
    columns_by_name,
    columns_by_position,
    position_names,
)
from ranking.data.formats.columns.survey import Survey
from ranking.data.formats.columns.text_bags import bag_doubt, bag_tokens
from ranking.data.formats.columns.tokens_or_ids import appearance_of, holds_ids, spelled_numbers
from ranking.data.formats.compression.content import Content
from ranking.data.formats.compression.packing import HEAD_BYTES
from ranking.data.formats.reader import Detected, EmptyFileError, ReadSettings
from ranking.data.formats.record_file import RecordFile
from ranking.data.formats.table import required_bag_sizes
from ranking.data.formats.text.decoder import TextLayout
from ranking.data.formats.text.first_lines import FirstLines
from ranking.data.formats.text.header import Header
from ranking.data.formats.text.number_marks import NumberMarks

_DELIMITER_NAMES = {
    "\t": "tabs",
    ",": "commas",
    ";": "semicolons",
    "|": "bars",
    " ": "spaces",
    "\x01": "Ctrl-A",
}


@dataclass(frozen=True)
class _Start:
    delimiter: str
    header: Header
    header_bytes: int
    header_lines: int

    @staticmethod
    def of(content: Content, head: bytes, choice: ColumnChoice) -> "_Start":
        is_whole = len(head) < HEAD_BYTES
        mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        first = FirstLines.of(head[mark:], is_whole, choice)
        header = Header.of(first.table, choice)
        size = mark + sum(first.sizes[: header.first_row])
        if is_whole and not head[size:].strip():
            raise EmptyFileError(content.file)
        return _Start(first.delimiter, header, size, sum(first.lines[: header.first_row]))


def recognizes(head: bytes) -> bool:
    return b"\0" not in head[:4096]


def survey(content: Content, head: bytes, settings: ReadSettings) -> Survey:
    header = _Start.of(content, head, settings.columns).header
    constants = folder_columns(content.file, header.names) if header.names else {}
    header = _with_constants(header, constants)
    names = header.names or position_names(len(header.sample[0]))
    cells = [[row[at] for row in header.sample] for at in range(len(names))]
    return Survey(names, cells, [[1]] * len(names))


def open_file(content: Content, head: bytes, settings: ReadSettings) -> RecordFile:
    choice = settings.columns
    start = _Start.of(content, head, choice)
    names = start.header.names
    constants = wanted_folder_columns(content.file, names, choice) if names else {}
    header = _with_constants(start.header, constants)

    def cells(at: int | None) -> list[str]:
        return [] if at is None else [row[at] for row in header.sample]

    columns = _find_columns(header, choice)
    columns = with_spelling(columns, cells(columns.label), choice)
    if choice.spelling.decimal_mark:  # later files inherit it only with the same delimiter
        columns = replace(columns, spelling=replace(columns.spelling, delimiter=start.delimiter))
    numeric = (at for at in (columns.label, columns.weight, *columns.dense) if at is not None)
    marks = NumberMarks.of(
        {columns.names[at]: cells(at) for at in numeric}, start.delimiter, choice
    )
    separator, sparse = columns.spelling.bag_separator, list(map(cells, columns.sparse))
    tokens = [bag_tokens(feature, separator) for feature in sparse]
    # Anything can be read as tokens, so where that is settled, the cells need no look.
    appearance = None if settings.encoded is False else appearance_of(tokens)
    layout = TextLayout(
        columns,
        start.delimiter,
        marks.point,
        start.header_bytes,
        start.header_lines,
        holds_ids(settings.encoded, appearance),
        settings.limits,
        settings.rule,
        settings.bag_features,
        marks.group,
        marks.is_open,
        _bag_sizes(sparse, separator, settings) if separator else None,
        tuple(constants.values()),
    )
    detected = Detected(
        "tsv",
        _details(layout, content),
        columns,
        layout.encoded,
        appearance,
        tuple(filter(None, (marks.doubt, bag_doubt(columns, sparse)))),
        spelled_numbers=() if settings.rule == "plain" else spelled_numbers(tokens),
    )
    return RecordFile(content, layout, detected)


def _with_constants(header: Header, constants: dict[str, str]) -> Header:
    if not (constants and header.names):
        return header
    sample = [[*row, *constants.values()] for row in header.sample]
    return replace(header, names=[*header.names, *constants], sample=sample)


def _find_columns(header: Header, choice: ColumnChoice) -> Columns:
    names, sample = header.names, header.sample
    if names is not None:
        return matched_columns(names, sample, choice, partial(columns_by_name, names, ordered=True))
    by_position = partial(columns_by_position, sample)
    return matched_columns(position_names(len(sample[0])), sample, choice, by_position)


def _bag_sizes(sparse: list[list[str]], separator: str, settings: ReadSettings) -> tuple[int, ...]:
    sizes = ([cell.count(separator) + 1 for cell in cells] or [1] for cells in sparse)
    return required_bag_sizes(settings, [float(np.median(each)) for each in sizes])


def _details(layout: TextLayout, content: Content) -> str:
    details = (
        _DELIMITER_NAMES.get(layout.delimiter, f"delimited by {layout.delimiter!r}"),
        f"rows from line {layout.header_lines + 1}" if layout.header_lines else "no header",
        "decimal commas" if layout.decimal_point == "," else "",
        str(content.packing),
    )
    return ", ".join(filter(None, details))
