"""How a command ends when it is told to."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


@contextmanager
def signals_handled(handler: Callable[[int, Any], Any], *numbers: int) -> Iterator[None]:
    """Does nothing off the main thread, where Python allows no handler to be set."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def sigterm_as_ctrl_c() -> AbstractContextManager[None]:
    """So that Ray is stopped, and an unfinished file removed."""
    return signals_handled(signal.default_int_handler, signal.SIGTERM)
