"""A profiler's trace of a few warm steps, in the run folder."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from ranking.core.system.storage import Location

Tracer = Callable[[Path], AbstractContextManager[None]]  # writes into that folder as it ends


@contextmanager
def traced(tracer: Tracer, target: Location) -> Iterator[None]:
    """By way of a local folder, as the run folder may be remote."""
    with tempfile.TemporaryDirectory(prefix="ranking-profile-") as folder:
        with tracer(Path(folder)):
            yield
        for file in Path(folder).rglob("*"):
            if file.is_file():
                (target / file.relative_to(folder).as_posix()).write_bytes(file.read_bytes())
