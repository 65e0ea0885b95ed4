"""What a person sees of a run: lines, tables and a progress bar."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from ranking.console.tables import format_table

_SECONDS_BETWEEN_LINES = 5  # where output is a file or a pipe, and no bar can be redrawn


class Terminal:
    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream, markup=False, highlight=False, emoji=False)
        self._live = Live(
            console=self._console, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._last_line = -float("inf")

    def __enter__(self) -> "Terminal":
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def say(self, text: str | Text, style: str | None = None) -> None:
        self._console.print(text, style=style, soft_wrap=True)

    def table(
        self, heads: Sequence[str] | None, rows: Iterable[Sequence[str]], text_columns: int = 1
    ) -> None:
        """The first `text_columns` hold names, and the others figures."""
        self.say("")
        self.say(format_table(heads, rows, text_columns))

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}", "yellow")

    def status(self, text: str) -> None:
        """What is going on while there is no step to show."""
        self._live.update(Spinner("dots", Text(text)))
        if not self._console.is_terminal:
            self._occasionally(text)

    def progress(self, step: int, steps: int, loss: float, speed: float, rows_left: int) -> None:
        left = timedelta(seconds=round(rows_left / speed))
        text = f"step {step:,}/{steps:,}  {speed:,.0f} rows/s  loss {loss:.4f}  {left} left"
        line = Table.grid(padding=(0, 1))
        width = max(5, min(40, self._console.width - len(text) - 2))
        line.add_row(ProgressBar(steps, step, width), Text(text))
        self._live.update(line)
        if not self._console.is_terminal:
            self._occasionally(text, now=step == steps)

    def _occasionally(self, text: str, now: bool = False) -> None:
        if now or time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.say(text)


@contextmanager
def open_terminal() -> Iterator[Terminal]:
    """On its own handle to standard output, which stays in view while that is redirected."""
    with ExitStack() as stack:
        stream: TextIO = sys.stdout
        if sys.__stdout__ is not None and stream is sys.__stdout__:
            stream.flush()
            handle = os.dup(stream.fileno())
            stream = stack.enter_context(
                open(handle, "w", encoding=stream.encoding, errors="replace")
            )
        yield stack.enter_context(Terminal(stream))
