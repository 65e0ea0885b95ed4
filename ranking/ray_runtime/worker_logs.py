"""What Ray's processes print, which Ray passes on to the driver's terminal."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def worker_logs_muted() -> Iterator[None]:
    import ray
    from ray._private.ray_logging import global_worker_stdstream_dispatcher as dispatcher

    handlers, dispatcher.handlers = dispatcher.handlers, []
    try:
        yield
    finally:
        if ray.is_initialized():
            dispatcher.handlers = handlers
