"""How a run says that it goes on more slowly."""

from collections.abc import Callable

Warn = Callable[[str], None]


def cause_of(error: Exception) -> str:
    """One line. The compiler wraps the error that says what went wrong."""
    error = getattr(error, "inner_exception", error)
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
