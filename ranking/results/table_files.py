"""The table of groups as CSV, Markdown or LaTeX, in which users' text stays text."""

import csv
import io
import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ranking.console.wording import one_line
from ranking.core.system.storage import Location
from ranking.results.group_table import table_lines, table_notes, table_records

_CSV_START = b"model,runs,seeds,parameters,eval_auc_mean,eval_auc_std,"
_SIGNATURE = "ranking compare, checksum {:08x}"
_MOST_BYTES = 16 << 20
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# An underscore within a word is plain. The last three would start a link or an emoji.
_MARKDOWN_SPECIAL = re.compile(r"[&<>\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?! )|(?<=www)\.")
_LATEX = {
    **{special: f"\\{special}" for special in "&%$#_{}"},
    # In braces, they form no ligature, and are no argument of the line break before them.
    **{plain: f"{{{plain}}}" for plain in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
}


def _csv(facts: Mapping[str, Any]) -> str:
    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = one_line(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    records, text = table_records(facts), io.StringIO()
    lines = [list(records[0]), *(list(record.values()) for record in records)]
    csv.writer(text, lineterminator="\n").writerows(map(cell, line) for line in lines)
    return text.getvalue()


def _markdown(facts: Mapping[str, Any]) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN_SPECIAL.sub(lambda m: _ENTITIES.get(m[0], f"\\{m[0]}"), one_line(text))

    heads, *rows = ([escaped(cell) for cell in line] for line in table_lines(facts))
    rule = ["---", "---", *["---:"] * (len(heads) - 2)]
    text = "".join(f"| {' | '.join(line)} |\n" for line in (heads, rule, *rows))
    text += "".join(f"\n{escaped(note)}\n" for note in table_notes(facts))
    return _signed(f"{text}\n", "[//]: # ({})")


def _latex(facts: Mapping[str, Any]) -> str:
    def escaped(text: str) -> str:
        return re.sub("-(?=-)", "-{}", one_line(text).translate(str.maketrans(_LATEX)))

    heads, *rows = table_lines(facts)
    first, *others = (f"{' & '.join(map(escaped, line))} \\\\" for line in (heads, *rows))
    opening = f"\\begin{{tabular}}{{ll{'r' * (len(heads) - 2)}}}"
    lines = [opening, r"\hline", first, r"\hline", *others, r"\hline", r"\end{tabular}"]
    lines += [f"\n{{\\footnotesize {escaped(note)}\\par}}" for note in table_notes(facts)]
    return _signed("\n".join(lines) + "\n", "% {}")


TABLE_FORMATS: dict[str, Callable[[Mapping[str, Any]], str]] = {
    ".csv": _csv,
    ".md": _markdown,
    ".tex": _latex,
}


def _signed(text: str, comment: str) -> str:
    return text + comment.format(_SIGNATURE.format(zlib.crc32(text.encode()))) + "\n"


def is_table_file(file: Location) -> bool:
    """A page that has been edited since, say into a paper, is no longer ours to replace."""
    with suppress(OSError):
        if file.info().size <= _MOST_BYTES:
            content = file.read_bytes()
            body, _, last = content.rstrip().rpartition(b"\n")
            signature = _SIGNATURE.format(zlib.crc32(body + b"\n"))
            return content.startswith(_CSV_START) or signature.encode() in last
    return False
