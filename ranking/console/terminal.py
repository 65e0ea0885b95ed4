"""What a person sees of a run: a progress bar, and none of the libraries' chatter."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from datetime import timedelta
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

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

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(text, style=style, soft_wrap=True)

    def table(self, heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """The first column is of names, and the others of figures."""
        lines = [heads, *rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        self.say("")
        for number, (name, *figures) in enumerate(lines):
            cells = [name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
            self.say("  ".join(cells).rstrip(), None if number else "bold")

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
    """On its own handle to standard output, which stays in view while that is diverted."""
    with ExitStack() as stack:
        stream: TextIO = sys.stdout
        if sys.__stdout__ is not None and stream is sys.__stdout__:
            stream.flush()
            handle = os.dup(stream.fileno())
            stream = stack.enter_context(
                open(handle, "w", encoding=stream.encoding, errors="replace")
            )
        yield stack.enter_context(Terminal(stream))


@contextmanager
def chatter_to(log_file: Path, *, with_stdout: bool) -> Iterator[None]:
    """Diverts standard error, of native code and child processes too, and perhaps output."""
    with ExitStack() as stack:
        log = stack.enter_context(open(log_file, "a"))
        streams = [(2, sys.__stderr__, redirect_stderr), (1, sys.__stdout__, redirect_stdout)]
        for descriptor, stream, redirect in streams[: 1 + with_stdout]:
            if stream is None:
                continue
            stream.flush()
            original = os.dup(descriptor)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, descriptor)
            stack.callback(stream.flush)
            os.dup2(log.fileno(), descriptor)
            stack.enter_context(redirect(stream))  # a notebook replaces the Python objects
        yield
