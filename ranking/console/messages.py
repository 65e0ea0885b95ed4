"""Plain lines, for when no `Terminal` is open. Nothing here is slow to import."""

import os
import sys


def say(text: str) -> None:
    print(text)


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


def error(text: str) -> None:
    print(f"error: {text}", file=sys.stderr)


def discard_output() -> None:
    """Once its reader has gone, as after `| head`. Python would complain as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
