"""Where a command's chatter goes, and how it ends when it is told to."""

import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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
def sigterm_as_ctrl_c() -> Iterator[None]:
    """So that Ray is stopped, and an unfinished file removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
