"""Work on a whole data set, as tasks that threads or Ray can run."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from ranking.core.system.storage import Location

RunTasks = Callable[[Callable[[Any], pa.Table], Sequence[Any]], Iterator[pa.Table]]
_Result = TypeVar("_Result")


class Cluster(Protocol):
    """Other machines, for a pass through much data. They are joined at the first `run`."""

    @property
    def shares_cache(self) -> bool:
        """Whether a task reads what a task on another node has written there."""

    def reading(self, key: str) -> "Cluster":
        """For the files of this setting, which an error names if a node cannot reach them."""

    def run(
        self,
        task: Callable[[Any], _Result],
        arguments: Sequence[Any],
        leaves: Callable[[Any], list[Location]] = ...,
    ) -> Generator[_Result, None, None]:
        """Results and errors come in order. A task may be run twice.

        `leaves` gives the files that an argument's task may write to the cache. They are in this
        machine's when its result comes.
        """


def done() -> pa.Table:
    """The result of a task that leaves its work in a file."""
    return pa.table({"done": [True]})


def cut(rows: range, size: int) -> list[range]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
