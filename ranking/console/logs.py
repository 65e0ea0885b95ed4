"""Keeps what libraries and Ray's processes print off the terminal, in a log file."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from ranking.core.system.storage import user_cache_dir


def new_log(name: str) -> Path:
    """Not in the run folder, which may be read-only."""
    log = user_cache_dir() / f"{name}.log"
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.unlink(missing_ok=True)
        log.touch()
    except OSError:  # as in a container without a home
        return Path(tempfile.mkdtemp(prefix="ranking-"), log.name)
    return log


@contextmanager
def redirected_to(log_file: Path, *, with_stdout: bool) -> Iterator[None]:
    """Standard error, of native code and child processes too, and perhaps standard output."""
    streams: list[tuple[int, Any, Any]] = [(2, sys.__stderr__, redirect_stderr)]
    if with_stdout:
        streams.append((1, sys.__stdout__, redirect_stdout))
    with ExitStack() as stack:
        log = stack.enter_context(open(log_file, "a"))
        for descriptor, stream, redirect in streams:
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


def log_traceback(text: str) -> None:
    """To standard error, which is the log while that is redirected."""
    sys.stderr.write(text)
