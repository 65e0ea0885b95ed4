import io

import pytest
from rich.console import Console

from ranking.console.tables import format_table


def printed(table, **console):
    stream = io.StringIO()
    Console(file=stream, **console).print(table, soft_wrap=True)
    return stream.getvalue().splitlines()


def test_names_go_left_and_figures_right():
    rows = [("day_0", "1,000", "3%"), ("", "", ""), ("日本", "7", "")]
    assert printed(format_table(("file", "rows", "click rate"), rows)) == [
        "file    rows  click rate",
        "day_0  1,000          3%",
        "",
        "日本       7",
    ]


def test_a_table_of_text_without_heads():
    table = format_table(None, [("a", "better"), ("bcd", "no")], text_columns=2)
    assert printed(table) == ["a    better", "bcd  no"]


@pytest.mark.parametrize("name", ["[bold]x[/bold] [/] :smile:", "a long path " * 30 + "end"])
def test_cells_are_shown_whole_and_as_they_are(name):
    lines = printed(format_table((name, "n"), [(name, "1")]), width=20)
    assert lines == [f"{name}  n", f"{name}  1"]


def test_only_the_heads_are_bold_on_a_terminal():
    head, row = printed(format_table(["file"], [["a"]]), force_terminal=True, color_system="256")
    assert (head, row) == ("\x1b[1mfile\x1b[0m", "a")
