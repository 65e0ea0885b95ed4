"""Cuts the first lines of a text file into cells, and so finds its delimiter."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from ranking.data.formats.columns.roles import ColumnChoice, LayoutError, check_width
from ranking.data.formats.text.splitting import MAX_LINE_BYTES

DELIMITERS = "\x01\t;,|"  # those that cells are least likely to hold come first

_SAMPLE_LINES = 500
_STRAY_RETURN = "\ud800"  # csv refuses a return within a line, and decoded text never has this


@dataclass(frozen=True)
class FirstLines:
    delimiter: str
    table: list[list[str]]  # a row whose quotes hold line breaks is one
    sizes: list[int]  # of each row, in bytes
    lines: list[int]  # and in lines

    @staticmethod
    def of(head: bytes, is_whole: bool, choice: ColumnChoice) -> "FirstLines":
        rows = _rows(head, is_whole, choice)
        texts = [row.decode(errors="replace").rstrip("\r") for row in rows]
        delimiter = choice.spelling.delimiter or _delimiter(texts, choice)
        table = [_cells(text, delimiter) for text in texts]
        check_width(len(table[len(table) // 2]))
        sizes, lines = [len(row) + 1 for row in rows], [row.count(b"\n") + 1 for row in rows]
        return FirstLines(delimiter, table, sizes, lines)


def usual_width(choice: ColumnChoice) -> int:
    return choice.num_dense + choice.num_sparse + (1 if choice.weight is None else 2)


def _quoted_cell(choice: ColumnChoice) -> str:
    """A pattern, for any delimiter."""
    edges = re.escape(DELIMITERS + (choice.inherited.delimiter or "")) + r" \r\n"
    return rf'(?<![^{edges}])"[^"]*+(?:""[^"]*+)*+"(?![^{edges}])'


def _rows(head: bytes, is_whole: bool, choice: ColumnChoice) -> list[bytes]:
    *lines, rest = head.split(b"\n", _SAMPLE_LINES)
    if is_whole and len(lines) < _SAMPLE_LINES:
        lines.append(rest)
    if not lines or len(lines[0]) > MAX_LINE_BYTES:
        raise LayoutError(f"line 1 is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
    if not any(b'"' in line for line in lines):
        return lines
    row = rf'((?:[^"\n]++|{_quoted_cell(choice)}|")*+)\n'
    text = head + b"\n" if is_whole else head[: head.rfind(b"\n") + 1]
    return [match[1] for match in islice(re.finditer(row.encode(), text), _SAMPLE_LINES)]


def _delimiter(texts: Sequence[str], choice: ColumnChoice) -> str:
    """One that most lines have equally often. Bags of one size make their separator such a one."""
    quoted, inherited = re.compile(_quoted_cell(choice)), choice.inherited
    texts = [quoted.sub("_", text) if '"' in text else text for text in texts if text.strip()]
    marks = dict.fromkeys((inherited.delimiter or "") + DELIMITERS + " ")
    counts = {mark: Counter(text.count(mark) for text in texts) for mark in marks}
    cuts = {
        mark: count
        for mark in marks
        for count, lines in counts[mark].most_common(1)
        if count and 2 * lines > len(texts)
    }
    if not cuts:
        agreement = {m: max((n * k for n, k in counts[m].items()), default=0) for m in marks}
        best = max(DELIMITERS, key=agreement.__getitem__)
        return best if agreement[best] or not agreement[" "] else " "

    def is_cut_alike(text: str, mark: str) -> bool:
        return max(1, cuts[mark] - 1) <= text.count(mark) <= cuts[mark]

    # A header has the delimiter alone.
    first = next(text for text in texts if any(is_cut_alike(text, m) for m in cuts))

    def doubts(mark: str) -> tuple[int, ...]:
        return (
            mark == " " and mark != inherited.delimiter,
            mark == inherited.bag_separator,
            not is_cut_alike(first, mark),
            mark != inherited.delimiter,
            abs(cuts[mark] + 1 - usual_width(choice)),
            texts[-1].find(mark),  # a row starts with its label, and not with a bag
        )

    return min(cuts, key=doubts)


def _cells(text: str, delimiter: str) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    line = text[:MAX_LINE_BYTES].replace("\r", _STRAY_RETURN).replace("\n", " ")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != " "))
    return [cell.strip(" ").replace(_STRAY_RETURN, "\r") for cell in cells] or [""]
