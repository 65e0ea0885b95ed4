"""A call to Ray after our Ray's end would start a stock one, which contacts metadata servers."""

from collections.abc import Iterator
from contextlib import contextmanager


def forbid_auto_start() -> None:
    from ray._private import auto_init_hook

    auto_init_hook.enable_auto_connect = False


@contextmanager
def auto_start_forbidden() -> Iterator[None]:
    """An interrupt leaves it forbidden, as Ray Data's threads may then still be at work."""
    from ray._private import auto_init_hook

    allowed_after = auto_init_hook.enable_auto_connect
    forbid_auto_start()
    try:
        yield
    except KeyboardInterrupt:
        allowed_after = False
        raise
    finally:
        auto_init_hook.enable_auto_connect = allowed_after
