"""Work in other threads, whose results and errors come in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import repeat, takewhile
from typing import Any, TypeVar

from ranking.core.system.machine import usable_cores

_Result = TypeVar("_Result")

_MAX_THREADS = 8  # each task holds a block in memory
_END: Any = object()


def tasks_in_threads(
    task: Callable[[Any], _Result],
    arguments: Iterable[Any],
    threads: int | None = None,
    ahead: int | None = None,
) -> Generator[_Result, None, None]:
    """So many tasks go on `ahead` of the result in use: by default, one for each thread."""
    threads = threads or min(usable_cores(), _MAX_THREADS)
    pool, coming = ThreadPoolExecutor(threads), deque[Future[_Result]]()
    try:
        for argument in arguments:
            coming.append(pool.submit(task, argument))
            if len(coming) > (ahead or threads):
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterable[_Result], count: int = 1) -> Iterator[_Result]:
    """Another thread takes the next `count` items while one is in use."""
    sources = repeat(iter(items))
    with closing(tasks_in_threads(lambda rest: next(rest, _END), sources, 1, count)) as taken:
        yield from takewhile(lambda item: item is not _END, taken)
