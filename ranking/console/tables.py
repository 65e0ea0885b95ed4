"""Rows of cells as aligned text."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

_UNLIMITED_WIDTH = 1 << 30  # rich shortens or wraps the cells of a table that does not fit


def format_table(
    heads: Sequence[str] | None, rows: Iterable[Sequence[str]], text_columns: int = 1
) -> Text:
    """The first `text_columns` are aligned left, and the rest, which hold figures, right.

    Cells are taken as they are, never as markup. Print the result with `soft_wrap=True`.
    """
    table = Table(box=None, pad_edge=False, show_header=heads is not None)
    for head in heads or ():
        table.add_column(Text(head))
    for row in rows:
        table.add_row(*map(Text, row))
    for column in table.columns[text_columns:]:
        column.justify = "right"
    lines = []
    for segments in Console(width=_UNLIMITED_WIDTH).render_lines(table, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        lines.append(line)
    return Text("\n").join(lines)
